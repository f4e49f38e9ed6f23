#include "base/options.h"

const struct ar_options *ar_options(void)
{
    static const struct ar_options defaults = {.log_level = AR_LOG_WARNING};

    return &defaults;
}
