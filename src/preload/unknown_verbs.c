/*
 * The table's layout changes with each version, and a verb fails with NULL or with an errno value
 * according to its type. Only libibverbs knows both. It starts each provider with a table in which
 * every verb is refused, so each slot of ours says what happened, and then calls that table's.
 */
#include "preload/unknown_verbs.h"

#include <infiniband/verbs.h>
#include <pthread.h>

#include "base/log.h"
#include "preload/runtime/lookup_hooks.h"

typedef uintptr_t verb(uintptr_t, uintptr_t, uintptr_t, uintptr_t, uintptr_t, uintptr_t);

static void **volatile words; /* of that context; kept, or leak checkers would report it */
static verb *const *refusals;

static void find_refusals(void)
{
    /* Ample for any version's struct verbs_device and struct verbs_context. */
    static void *device[512];
    void **(*make_context)(void *device, int fd, size_t size, void *offset, uint32_t driver) =
        ar_wrapper_find_real("_verbs_init_and_alloc_context");

    words = make_context ? make_context(device, -1, sizeof(device), NULL, 0) : NULL;
    /* struct verbs_context grows at its front. Its ibv_context starts with the device. */
    for (size_t i = 0; words && !refusals && i < ar_countof(device); i++)
        if (words[i] == device)
            refusals = (void *)verbs_get_ctx((struct ibv_context *)&words[i])->priv;
}

AR_NOINLINE static uintptr_t refuse(uintptr_t a, uintptr_t b, uintptr_t c, uintptr_t d, uintptr_t e,
                                    uintptr_t f, size_t slot)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, find_refusals);
    errno = ar_refuse(EOPNOTSUPP, "the program called a verb that is newer than this anyrdma; "
                                  "`anyrdma doctor` lists them");
    return refusals ? refusals[slot](a, b, c, d, e, f) : 0;
}

/* Slots are numbered in octal. */
#define EIGHT(X, n) X(n##0) X(n##1) X(n##2) X(n##3) X(n##4) X(n##5) X(n##6) X(n##7)
#define SIXTY_FOUR(X, n) \
    EIGHT(X, n##0)       \
    EIGHT(X, n##1)       \
    EIGHT(X, n##2) EIGHT(X, n##3) EIGHT(X, n##4) EIGHT(X, n##5) EIGHT(X, n##6) EIGHT(X, n##7)
#define SLOTS(X) SIXTY_FOUR(X, 00) SIXTY_FOUR(X, 01) SIXTY_FOUR(X, 02) SIXTY_FOUR(X, 03)

#define DEFINE_SLOT(n)                                                                         \
    static uintptr_t slot_##n(uintptr_t a, uintptr_t b, uintptr_t c, uintptr_t d, uintptr_t e, \
                              uintptr_t f)                                                     \
    {                                                                                          \
        return refuse(a, b, c, d, e, f, n);                                                    \
    }
#define NAME_SLOT(n) slot_##n,

SLOTS(DEFINE_SLOT)

void *ar_unknown_verbs(void)
{
    static verb *const slots[] = {SLOTS(NAME_SLOT)};

    return (void *)slots;
}
