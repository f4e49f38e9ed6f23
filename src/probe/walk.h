/* Visiting QPs, each from inside its engine. */
#pragma once

#include "core/qp.h"

typedef void ar_qp_visitor(struct ar_qp *qp, void *argument);

/* From outside any engine: those of the process, in the order of their numbers. */
static inline void ar_walk_all_qps(ar_qp_visitor *visit, void *argument)
{
    for (uint32_t slot = 0; slot < AR_BLOCK_NUMBERS; slot++) {
        struct ar_qp *qp = ar_qp_enter_number(ar_published.block << AR_BLOCK_BITS | slot);

        if (qp) {
            visit(qp, argument);
            ar_engine_leave(ar_qp_engine(qp));
        }
    }
}

/* From inside an engine: its own. */
static inline void ar_walk_engine_qps(struct ar_engine *engine, ar_qp_visitor *visit,
                                      void *argument)
{
    ar_list_for_each(struct ar_member, member, &engine->members, node) {
        if (!member->published_id)
            continue;
        const struct ar_number_record *record =
            ar_container_of(member->published_id, struct ar_number_record, engine_id);
        struct ar_qp *qp = ar_qp_find(engine, record->number);
        if (qp)
            visit(qp, argument);
    }
}
