#include "probe/pcap/format.h"

#include <errno.h>
#include <string.h>

#include "base/compiler.h"
#include "base/sys.h"

enum {
    FIRST_BLANK_NS = AR_SECOND - AR_PCAP_BLANK_TAGS,
};

static const struct {
    uint32_t magic; /* the variant with times in nanoseconds */
    uint16_t version[2];
    uint32_t unused[2];
    uint32_t longest_packet;
    uint32_t link_type; /* LINKTYPE_RAW */
} header = {0xa1b23c4d, {2, 4}, {0, 0}, UINT16_MAX, 101};
_Static_assert(sizeof(header) == AR_PCAP_HEADER_BYTES, "records begin after the header");

bool ar_pcap_has_header(int fd)
{
    char found[sizeof(header)];
    const ssize_t size = syscall(SYS_pread64, fd, found, sizeof(found), 0L);

    return size >= 0 && memcmp(found, &header, (size_t)size) == 0;
}

/* Processes that start together all write the same bytes to the same place. */
bool ar_pcap_write_header(int fd)
{
    errno = EFBIG;
    return syscall(SYS_pwrite64, fd, &header, sizeof(header), 0L) == sizeof(header);
}

struct ar_pcap_record ar_pcap_blank(uint64_t bytes, uint32_t tag)
{
    const uint32_t length = (uint32_t)(bytes - sizeof(struct ar_pcap_record));

    return (struct ar_pcap_record){0, FIRST_BLANK_NS + tag, length, length};
}

static bool is_blank(const struct ar_pcap_record *record)
{
    return !record->seconds && record->nanoseconds >= FIRST_BLANK_NS;
}

static bool is_plausible(const struct ar_pcap_record *record)
{
    return record->nanoseconds < AR_SECOND && record->stored_bytes <= header.longest_packet &&
           record->original_bytes <= header.longest_packet &&
           (is_blank(record) ||
            (record->stored_bytes && record->stored_bytes <= record->original_bytes));
}

enum ar_pcap_tail ar_pcap_scan(int fd, uint64_t *end, uint64_t size)
{
    enum ar_pcap_tail tail = AR_PCAP_NOTHING;
    struct ar_pcap_record record;
    uint8_t window[2048];
    uint64_t window_start = 0;
    uint64_t window_end = 0;

    if (*end > size)
        return AR_PCAP_DAMAGE;
    for (uint64_t at = *end; at < size;) {
        if (at + sizeof(record) > size)
            return AR_PCAP_TORN;
        if (at + sizeof(record) > window_end) {
            const ssize_t got = syscall(SYS_pread64, fd, window, sizeof(window), at);

            if (got < (ssize_t)sizeof(record))
                return AR_PCAP_DAMAGE;
            window_start = at;
            window_end = at + (uint64_t)got;
        }
        memcpy(&record, window + (at - window_start), sizeof(record));
        if (!is_plausible(&record))
            return AR_PCAP_DAMAGE;
        at += sizeof(record) + record.stored_bytes;
        if (at > size)
            return AR_PCAP_TORN;
        if (is_blank(&record)) {
            tail = tail == AR_PCAP_NOTHING ? AR_PCAP_ONE_BLANK : AR_PCAP_BLANKS;
        } else {
            tail = AR_PCAP_NOTHING;
            *end = at;
        }
    }
    return tail;
}
