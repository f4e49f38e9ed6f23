/* Sets the mock up as a Broadcom adapter, for programs that preload it. */
#include <errno.h>

#include "mock.h"

__attribute__((constructor)) static void become_bnxt_re(void)
{
    mock = (struct mock){
        .max_inline = 96,
        .lacks_uc = true,
        .qp_error = MOCK_NO_ERRNO,
        .td_error = EOPNOTSUPP,
        .extended_cq_error = EOPNOTSUPP,
    };
}
