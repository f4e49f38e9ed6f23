#include "calls.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>

#include "harness.h"

static int filter_call(unsigned call, unsigned action, unsigned long flags)
{
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, action),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    const struct sock_fprog filter = {ar_countof(rules), rules};
    const long result = prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
                            ?: syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &filter);

    if (result < 0)
        skip("this kernel has no such seccomp filter");
    return (int)result;
}

void forbid(unsigned call, unsigned error)
{
    CHECK_OK(filter_call(call, SECCOMP_RET_ERRNO | error, SECCOMP_FILTER_FLAG_TSYNC));
}

static int listener;
static void (*while_held)(void);

static void *supervise(void *unused)
{
    for (struct seccomp_notif call = {0}; ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &call) == 0;) {
        struct seccomp_notif_resp go_on = {.id = call.id,
                                           .flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE};

        if (while_held)
            while_held();
        while_held = NULL;
        if (ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &go_on) && errno == EINVAL)
            skip("this kernel cannot continue a held system call");
        call = (struct seccomp_notif){0};
    }
    return unused;
}

void hold_call(unsigned call, void (*meanwhile)(void))
{
    pthread_t thread = 0;

    while_held = meanwhile;
    listener = filter_call(call, SECCOMP_RET_USER_NOTIF, SECCOMP_FILTER_FLAG_NEW_LISTENER);
    CHECK_OK(pthread_create(&thread, NULL, supervise, NULL));
    CHECK_OK(pthread_detach(thread));
}
