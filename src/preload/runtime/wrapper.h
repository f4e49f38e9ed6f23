/* Interposing on libibverbs: calls on our objects go to the device, others to the library. */
#pragma once

#include <errno.h>
#include <pthread.h>

#include "base/log.h"
#include "core/device/device.h"
#include "preload/runtime/hook.h"
#include "preload/runtime/lookup_hooks.h"

#define AR_REAL(name) AR_CACHED(name, ar_wrapper_find_real)

static inline bool ar_is_our_device(const struct ibv_device *ibv)
{
    ar_for_each_device(device)
        if (ibv == &device->ibv)
            return true;
    return false;
}

static inline bool ar_is_ours(const struct ibv_context *context)
{
    return ar_is_our_device(context->device);
}

/* Sets errno, and has the value by which a verb of this type reports a failure. */
#define AR_FAIL(type, error) \
    (errno = (error), _Generic((type)0, int : errno, ssize_t : -errno, default : (type)0))

/* Defines the exported verb `name`. Where `ours` holds, its result is the expression `result`. */
#define AR_BLOCKING_VERB(type, name, parameters, arguments, ours, result) \
    AR_HOOK(type, name, AR_SPLICE parameters)                             \
    {                                                                     \
        if (ours)                                                         \
            return result;                                                \
        __auto_type real = AR_REAL(name);                                 \
        return real ? real arguments : AR_FAIL(type, EOPNOTSUPP);         \
    }

/* A thread that was cancelled inside the core would leave its locks held. */
#define AR_UNCANCELLED(expression)                                     \
    ({                                                                 \
        int cancel_state;                                              \
        pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state); \
        __auto_type outcome = (expression);                            \
        pthread_setcancelstate(cancel_state, NULL);                    \
        outcome;                                                       \
    })

/* The same for a verb that does not wait for an event, and so is no cancellation point. */
#define AR_VERB(type, name, parameters, arguments, ours, result) \
    AR_BLOCKING_VERB(type, name, parameters, arguments, ours, AR_UNCANCELLED(result))

/* The usual case: the device's table has the verb. */
#define AR_TABLE_VERB(type, name, parameters, arguments, context)         \
    AR_VERB(type, ibv_##name, parameters, arguments, ar_is_ours(context), \
            ar_verbs_of(context)->name arguments)

/* One of core/device/derived_verbs.h. */
#define AR_DERIVED_VERB(type, name, parameters, arguments, context) \
    AR_VERB(type, ibv_##name, parameters, arguments, ar_is_ours(context), ar_##name arguments)

/* A verb for a feature that the device lacks. */
#define AR_REFUSED_VERB(type, name, parameters, arguments, context)          \
    AR_BLOCKING_VERB(type, name, parameters, arguments, ar_is_ours(context), \
                     AR_FAIL(type, ar_decline(EOPNOTSUPP, #name " is not supported")))
