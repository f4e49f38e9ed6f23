/* Looks at the objects that a program has not destroyed. */
#pragma once

#include "core/device/object.h"

/* Runs with the device's lock. */
typedef void ar_context_visitor(const struct ar_context *context, void *argument);

/* For a context that is about to be closed, unless it was inherited through fork. */
void ar_leftovers_visit(struct ibv_context *context, ar_context_visitor *visit, void *argument);
/* At exit: for each that is open. */
void ar_leftovers_visit_all(ar_context_visitor *visit, void *argument);
