/* Any bytes as the proxy's config file. A refusal names its line, and a result is in range. */
#include <string.h>

#include "fuzzer.h"
#include "proxy/daemon/config.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct ar_proxy_config config;
    struct ar_proxy_problem problem;
    FILE *file = size ? fmemopen((void *)data, size, "r") : NULL;
    FILE *sink = file ? fopen("/dev/null", "we") : NULL;

    if (!sink) {
        FUZZ_CHECK(!size);
        return 0;
    }
    ar_proxy_config_init(&config);
    if (ar_proxy_config_read(&config, file, "name", &problem)) {
        FUZZ_CHECK(config.ring_size >= 65536 && __builtin_popcountll(config.ring_size) == 1);
        FUZZ_CHECK(config.max_clients >= 1 && config.max_clients <= 1000);
        FUZZ_CHECK(config.users.count <= AR_PROXY_MAX_USERS && config.log <= AR_LOG_DEBUG);
        ar_proxy_config_print(&config, sink);
    } else {
        FUZZ_CHECK(strncmp(problem.text, "name:", 5) == 0 && problem.text[5] > '0');
    }
    fclose(sink);
    fclose(file);
    return 0;
}
