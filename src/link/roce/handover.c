#include "link/roce/handover.h"

#include <errno.h>
#include <stdio.h>
#include <sys/un.h>

#include "base/log.h"
#include "base/sys.h"
#include "base/versions.h"
#include "core/directory.h"
#include "link/roce/packet.h"

struct name {
    struct sockaddr_un address;
    socklen_t length;
};

/* Abstract, so it belongs to the network namespace and vanishes with its process. */
static struct name make_name(const char *last)
{
    struct name name = {.address.sun_family = AF_UNIX};

    name.length = offsetof(struct sockaddr_un, sun_path) + 1 +
                  snprintf(name.address.sun_path + 1, sizeof(name.address.sun_path) - 1,
                           "anyrdma/wire/%s", last);
    return name;
}

static struct name name_of_block(const char *purpose, uint32_t block)
{
    char last[32];

    snprintf(last, sizeof(last), "%s/%u", purpose, block);
    return make_name(last);
}

static int bind_name(struct name name)
{
    const int fd = ar_keep_fd(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
    const int on = 1;

    if (fd < 0 || (setsockopt(fd, SOL_SOCKET, SO_PASSCRED, &on, sizeof(on)) == 0 &&
                   bind(fd, (const struct sockaddr *)&name.address, name.length) == 0))
        return fd;

    const int error = errno;
    ar_sys_close(fd);
    errno = error;
    return -1;
}

int ar_handover_claim(const char *name)
{
    return bind_name(make_name(name));
}

int ar_handover_open(const char *purpose)
{
    const int fd = bind_name(name_of_block(purpose, ar_published.block));
    const int room = 4 << 20; /* what a stopped process was sent counts against the sender */

    if (fd >= 0)
        setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &room, sizeof(room));
    return fd;
}

static bool go_together(const struct ar_inbound *a, const struct ar_inbound *b)
{
    return ar_same_route(a->address, b->address) &&
           ar_number_block(ar_bth_dest_qpn(a->data)) == ar_number_block(ar_bth_dest_qpn(b->data));
}

int ar_handover_send(int fd, const struct ar_addressee *to, const struct ar_inbound *packets,
                     size_t *count)
{
    struct name owner = name_of_block(to->purpose, to->block);
    struct ar_handover_label label = {.version = ar_versions.handover, .block = ar_published.block};
    struct iovec parts[1 + AR_HANDOVER_PACKETS] = {{&label, sizeof(label)}};

    if (to->note)
        memcpy(label.note, to->note, to->note_bytes);
    if (*count)
        label.address = *packets->address;
    for (size_t bytes = 0; label.count < ar_min(*count, AR_HANDOVER_PACKETS);) {
        const struct ar_inbound *packet = &packets[label.count];

        bytes += packet->length;
        if (bytes > AR_HANDOVER_BYTES || !go_together(packet, packets))
            break;
        label.lengths[label.count++] = packet->length;
        parts[label.count] = (struct iovec){(void *)packet->data, packet->length};
    }
    *count = label.count;

    const struct msghdr message = {
        .msg_name = &owner.address,
        .msg_namelen = owner.length,
        .msg_iov = parts,
        .msg_iovlen = 1 + label.count,
    };
    return ar_sys_sendmsg(fd, &message, MSG_NOSIGNAL) < 0 ? errno : 0;
}

static bool unpack(struct ar_handover *handover, size_t bytes)
{
    const struct ar_handover_label *label = &handover->label;
    size_t at = 0;

    if (label->count > AR_HANDOVER_PACKETS || label->block >= AR_BLOCK_COUNT)
        return false;
    for (uint32_t i = 0; i < label->count; i++) {
        const uint32_t length = label->lengths[i];

        if (length < AR_BTH_BYTES || length > AR_MAX_PACKET_BYTES || length % 4 ||
            length > bytes - at)
            return false;
        handover->packets[i] = (struct ar_inbound){&label->address, handover->bytes + at, length};
        at += length;
    }
    return true;
}

static bool has_our_version(const struct ar_handover_label *label, pid_t pid)
{
    static _Atomic pid_t reported = -1;

    if (label->version != ar_versions.handover && atomic_exchange(&reported, pid) != pid)
        ar_explain("packets will be lost: process %d, which shares UDP port %d, " AR_OTHER_RELEASE,
                   pid, AR_ROCE_PORT, label->version, ar_versions.handover);
    return label->version == ar_versions.handover;
}

bool ar_handover_receive(int fd, struct ar_handover *handover)
{
    struct iovec parts[] = {{&handover->label, sizeof(handover->label)},
                            {handover->bytes, sizeof(handover->bytes)}};
    /* Room for the credentials alone, so that nobody can make us take descriptors. */
    union {
        struct cmsghdr header;
        char bytes[CMSG_SPACE(sizeof(struct ucred))];
    } control = {0};
    struct msghdr message = {
        .msg_iov = parts,
        .msg_iovlen = ar_countof(parts),
        .msg_control = &control,
        .msg_controllen = sizeof(control),
    };
    const long length = syscall(SYS_recvmsg, fd, &message, MSG_CMSG_CLOEXEC);
    struct ucred sender;

    if (length < 0)
        return false;
    memcpy(&sender, CMSG_DATA(&control.header), sizeof(sender));
    handover->is_sound = control.header.cmsg_type == SCM_CREDENTIALS && sender.uid == getuid() &&
                         (size_t)length >= sizeof(handover->label.version) &&
                         has_our_version(&handover->label, sender.pid) &&
                         (size_t)length >= sizeof(handover->label) &&
                         unpack(handover, length - sizeof(handover->label));
    if (!handover->is_sound)
        handover->label.count = 0;
    return true;
}
