/* --profile: reports and enforces a profile. Without one, nothing here changes anything. */
#pragma once

#include "core/qp.h"

/* Lowers ar_limits. Returns 0 or an explained errno value. */
int ar_imitate_start(const char *source);

void ar_imitate_describe(struct ibv_device_attr *attr);
void ar_imitate_describe_ex(struct ibv_device_attr_ex *attr);

void ar_imitate_restrict_context(struct verbs_context *verbs);
void ar_imitate_restrict_qp(struct ar_qp *qp);

/* Each returns 0 or an explained errno value. */
int ar_imitate_check_qp(const struct ibv_qp_init_attr_ex *init);
int ar_imitate_check_region(const void *address, size_t length, unsigned int access);
