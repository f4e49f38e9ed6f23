/* The registration cache of libfabric's verbs provider. */
#include <rdma/fabric.h>
#include <rdma/fi_domain.h>
#include <string.h>

#include "cache_check.h"
#include "harness/check.h"

static struct fid_domain *domain;

void open_cache(void)
{
    struct fi_info *hints = fi_allocinfo();
    struct fid_fabric *fabric = NULL;
    struct fi_info *info = NULL;

    hints->caps = FI_RMA;
    hints->ep_attr->type = FI_EP_MSG;
    hints->fabric_attr->prov_name = strdup("verbs");
    hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
    CHECK(!fi_getinfo(FI_VERSION(1, 9), NULL, NULL, 0, hints, &info));
    CHECK(!fi_fabric(info->fabric_attr, &fabric, NULL) && !fi_domain(fabric, info, &domain, NULL));
    fi_freeinfo(hints);
}

uint64_t cached_key(void *start, size_t size)
{
    struct fid_mr *region = NULL;

    CHECK(!fi_mr_reg(domain, start, size, FI_REMOTE_WRITE, 0, 0, 0, &region, NULL));

    const uint64_t key = fi_mr_key(region);
    CHECK(!fi_close(&region->fid));
    return key;
}
