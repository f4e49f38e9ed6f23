#include "probe/chaos/poison.h"

bool ar_chaos_poison(const struct ar_buffer *buffer, uint64_t start, uint64_t end)
{
    static const unsigned char poison[4096] = {[0 ... 4095] = AR_POISON};

    for (; start < end; start += sizeof(poison))
        if (!ar_buffer_scatter(buffer, start, poison, ar_min(end - start, sizeof(poison))))
            return false;
    return true;
}
