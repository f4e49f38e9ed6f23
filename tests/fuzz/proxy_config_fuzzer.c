/* Any bytes as the proxy's config file. A refusal names its line, and a result is in range. */
#include <string.h>

#include "input_file.h"
#include "proxy/daemon/config_file.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct ar_proxy_config config;
    struct ar_phrase problem;
    const char *path = input_file(data, size);
    FILE *sink = fopen("/dev/null", "we");

    FUZZ_CHECK(sink);
    ar_proxy_config_init(&config);
    if (ar_proxy_config_read(&config, path, &problem)) {
        FUZZ_CHECK(config.ring_size >= 65536 && __builtin_popcountll(config.ring_size) == 1);
        FUZZ_CHECK(config.max_clients >= 1 && config.max_clients <= 1000);
        FUZZ_CHECK(config.users.count <= AR_PROXY_MAX_USERS && config.log <= AR_LOG_DEBUG);
        ar_proxy_config_print(&config, sink);
    } else {
        const char *place = problem.text + strlen(path);

        FUZZ_CHECK(strstr(problem.text, path) == problem.text && *place == ':' && place[1] > '0');
    }
    fclose(sink);
    return 0;
}
