/* The registration cache of UCX's InfiniBand memory domain. */
#include <string.h>
#include <uct/api/uct.h>

#include "cache_check.h"
#include "harness/check.h"

static uct_md_h domain;

void open_cache(void)
{
    uct_component_h *components = NULL;
    unsigned count = 0;

    CHECK(uct_query_components(&components, &count) == UCS_OK);
    for (unsigned i = 0; i < count; i++) {
        uct_component_attr_t attr = {.field_mask = UCT_COMPONENT_ATTR_FIELD_NAME};
        uct_md_config_t *config = NULL;

        CHECK(uct_component_query(components[i], &attr) == UCS_OK);
        if (strcmp(attr.name, "ib") != 0)
            continue;
        CHECK(uct_md_config_read(components[i], NULL, NULL, &config) == UCS_OK);
        CHECK(uct_md_open(components[i], "anyrdma0", config, &domain) == UCS_OK);
        uct_config_release(config);
    }
    uct_release_component_list(components);
    CHECK(domain);
}

uint64_t cached_key(void *start, size_t size)
{
    uint64_t packed[8] = {0};
    uct_mem_h region = NULL;

    CHECK(uct_md_mem_reg(domain, start, size, UCT_MD_MEM_ACCESS_RMA, &region) == UCS_OK);
    CHECK(uct_md_mkey_pack(domain, region, packed) == UCS_OK);
    CHECK(uct_md_mem_dereg(domain, region) == UCS_OK);
    return packed[0];
}
