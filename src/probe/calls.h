/* The verbs that manage objects: ar_probed_foo is the core's ar_foo, with faults and checks. */
#pragma once

#include "core/verbs.h"

__typeof__(ar_open_device) ar_probed_open_device;
__typeof__(ar_close_device) ar_probed_close_device;
__typeof__(ar_query_device) ar_probed_query_device;
__typeof__(ar_query_port) ar_probed_query_port;
__typeof__(ar_alloc_pd) ar_probed_alloc_pd;
__typeof__(ar_dealloc_pd) ar_probed_dealloc_pd;
__typeof__(ar_reg_mr_iova2) ar_probed_reg_mr_iova2;
__typeof__(ar_dereg_mr) ar_probed_dereg_mr;
__typeof__(ar_create_ah) ar_probed_create_ah;
__typeof__(ar_destroy_ah) ar_probed_destroy_ah;
__typeof__(ar_create_comp_channel) ar_probed_create_comp_channel;
__typeof__(ar_create_cq) ar_probed_create_cq;
__typeof__(ar_resize_cq) ar_probed_resize_cq;
__typeof__(ar_destroy_cq) ar_probed_destroy_cq;
__typeof__(ar_create_srq) ar_probed_create_srq;
__typeof__(ar_destroy_srq) ar_probed_destroy_srq;
__typeof__(ar_create_qp) ar_probed_create_qp;
__typeof__(ar_modify_qp) ar_probed_modify_qp;
__typeof__(ar_destroy_qp) ar_probed_destroy_qp;
__typeof__(ar_attach_mcast) ar_probed_attach_mcast;
