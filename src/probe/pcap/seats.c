#include "probe/pcap/seats.h"

#include <errno.h>

#include "base/sys.h"

/* Longer than a writer usually waits for a CPU, and shorter than a QP's usual retries. */
#define MOVE_ON_NS (100 * AR_MS)
#define GIVE_UP_NS (300 * AR_MS)
#define PAUSE_NS (20 * AR_US)

static bool set_lock(int fd, short type, uint32_t first, uint32_t count)
{
    struct flock lock = {.l_type = type, .l_start = first, .l_len = count};

    return !syscall(SYS_fcntl, fd, F_SETLK, &lock);
}

static bool is_held(int fd, uint32_t first, uint32_t count)
{
    struct flock lock = {.l_type = F_WRLCK, .l_start = first, .l_len = count};

    return syscall(SYS_fcntl, fd, F_GETLK, &lock) || lock.l_type != F_UNLCK;
}

bool ar_pcap_seat_take(int fd, struct ar_pcap_seat *seat)
{
    const uint64_t start_ns = ar_now_ns();

    for (;; ar_sys_sleep(PAUSE_NS)) {
        const uint64_t waited_ns = seat->was_refused ? GIVE_UP_NS : ar_now_ns() - start_ns;
        const uint32_t last = waited_ns >= MOVE_ON_NS ? AR_PCAP_SEATS - 1 : seat->number;

        for (uint32_t number = 0; number <= last; number++) {
            if (set_lock(fd, F_WRLCK, number, 1) || (errno != EAGAIN && errno != EACCES)) {
                *seat = (struct ar_pcap_seat){.number = number};
                return true;
            }
        }
        if (waited_ns >= GIVE_UP_NS) {
            seat->was_refused = true;
            return false;
        }
    }
}

bool ar_pcap_seats_take_all(int fd)
{
    return set_lock(fd, F_WRLCK, 0, AR_PCAP_SEATS);
}

void ar_pcap_seats_leave(int fd)
{
    set_lock(fd, F_UNLCK, 0, AR_PCAP_SEATS);
}

uint32_t ar_pcap_seats_count_others(int fd)
{
    uint32_t count = 0;

    for (uint32_t number = 0; number < AR_PCAP_SEATS && is_held(fd, number, AR_PCAP_SEATS);
         number++)
        count += is_held(fd, number, 1);
    return count;
}
