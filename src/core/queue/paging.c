#include "core/queue/paging.h"

#include "base/value.h"

void ar_qp_explain_paging(const struct ar_qp *qp, uint32_t operation)
{
    ar_explain("QP %#x: an on-demand region cannot serve this request: the profile's ODP caps for "
               "its transport lack SUPPORT_%s",
               qp->number,
               ar_word_at(AR_ODP_OPERATIONS, (unsigned int)__builtin_ctz(operation)).text);
}
