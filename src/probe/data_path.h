/* The layer around the verbs that post and poll. */
#pragma once

#include <infiniband/verbs.h>

/* Puts it around the objects that exist. Outside any engine. */
void ar_data_path_intercept(void);

/* Put it around a new object, if it is in place at all. */
void ar_data_path_cover_context(struct ibv_context *context);
void ar_data_path_cover_qp(struct ibv_qp *qp);
void ar_data_path_cover_cq(struct ibv_cq *cq);
