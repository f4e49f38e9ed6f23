/* All of libanyrdma, the kit for writing RDMA programs. common.h has the conventions. */
#ifndef ANYRDMA_ANYRDMA_H
#define ANYRDMA_ANYRDMA_H

#include <anyrdma/channel.h>
#include <anyrdma/common.h>
#include <anyrdma/domain.h>
#include <anyrdma/group.h>
#include <anyrdma/pool.h>
#include <anyrdma/port.h>
#include <anyrdma/scm.h>

#endif
