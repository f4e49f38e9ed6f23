#include "probe/chaos/poison.h"

void ar_chaos_poison(const struct ar_buffer *buffer, uint64_t length)
{
    static const unsigned char poison[4096] = {[0 ... 4095] = AR_POISON};

    for (uint64_t done = 0; done < length; done += sizeof(poison))
        if (!ar_buffer_scatter(buffer, done, poison, ar_min(length - done, sizeof(poison))))
            return;
}
