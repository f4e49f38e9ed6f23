#include "core/host/address.h"

#include <arpa/inet.h>

struct ar_gid_text ar_gid_text(const union ibv_gid *gid)
{
    struct ar_gid_text result;

    inet_ntop(AF_INET6, gid->raw, result.text, sizeof(result.text));
    return result;
}
