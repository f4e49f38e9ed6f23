#include "core/queue/tag_list.h"

#include <stdlib.h>

#include "base/shortage.h"
#include "core/memory/buffer.h"

int ar_tags_create(struct ar_srq *srq, const struct ibv_tm_cap *cap)
{
    const struct ar_limits *limits = &ar_device_of(srq->ibv.context)->limits;

    if (!cap->max_num_tags || cap->max_num_tags > limits->tags || !cap->max_ops ||
        cap->max_ops > limits->tag_ops)
        return ar_refuse(EINVAL, "a TM-SRQ needs max_num_tags of 1 to %u, and max_ops of 1 to %u",
                         limits->tags, limits->tag_ops);

    struct ar_tag_list *list = calloc(1, sizeof(*list) + cap->max_num_tags * sizeof(struct ar_tag));
    if (!list)
        return ar_refuse_for(ENOMEM, "cannot create a TM-SRQ");
    list->size = cap->max_num_tags;
    list->max_ops = cap->max_ops;
    list->max_sge = limits->tag_sge;
    ar_list_init(&list->listed);
    ar_list_init(&list->unused);
    for (uint32_t i = 0; i < list->size; i++) {
        list->table[i].handle = i;
        ar_list_append(&list->unused, &list->table[i].node);
    }
    srq->tags = list;
    return 0;
}

static void unlist(struct ar_tag_list *list, struct ar_tag *tag)
{
    tag->listed = false;
    ar_list_remove(&tag->node);
    ar_list_append(&list->unused, &tag->node);
}

const struct ar_tag *ar_tag_list_match(struct ar_tag_list *list, uint64_t tag)
{
    ar_list_for_each(struct ar_tag, entry, &list->listed, node) {
        if (!entry->suspended && (tag & entry->mask) == entry->tag) {
            unlist(list, entry);
            return entry;
        }
    }
    return NULL;
}

static void synchronise(struct ar_tag_list *list, uint32_t handled)
{
    list->handled = (uint16_t)handled;
    if (list->handled != list->unexpected)
        return;
    /* Those that are suspended are the newest. */
    for (struct ar_list *node = list->listed.prev; node != &list->listed; node = node->prev) {
        struct ar_tag *tag = ar_container_of(node, struct ar_tag, node);

        if (!tag->suspended)
            break;
        tag->suspended = false;
    }
}

static uint32_t add(struct ar_tag_list *list, const struct ibv_ops_wr *wr)
{
    struct ar_tag *tag = ar_list_first(&list->unused, struct ar_tag, node);

    ar_list_remove(&tag->node);
    *tag = (struct ar_tag){
        .handle = tag->handle + AR_TAG_LIMIT,
        .listed = true,
        .suspended = list->handled != list->unexpected,
        .tag = wr->tm.add.tag,
        .mask = wr->tm.add.mask,
        .wr_id = wr->tm.add.recv_wr_id,
        .sge_count = (uint32_t)wr->tm.add.num_sge,
    };
    ar_copy_sges(tag->sges, wr->tm.add.sg_list, tag->sge_count);
    ar_list_append(&list->listed, &tag->node);
    return tag->handle;
}

static enum ibv_wc_status delete_tag(struct ar_tag_list *list, uint32_t handle)
{
    struct ar_tag *tag = &list->table[handle % AR_TAG_LIMIT];

    if (!tag->listed || tag->handle != handle)
        return IBV_WC_TM_ERR;
    unlist(list, tag);
    return IBV_WC_SUCCESS;
}

static void report(const struct ar_srq *srq, const struct ibv_ops_wr *wr, enum ibv_wc_status status)
{
    struct ar_tag_list *list = srq->tags;
    struct ar_cqe *entry = ar_cq_reserve(srq->target.cq);

    if (!entry)
        return;
    entry->wc = (struct ibv_wc){
        .wr_id = wr->wr_id,
        .status = status,
        .opcode = (enum ibv_wc_opcode)(IBV_WC_TM_ADD + wr->opcode),
        .wc_flags = list->handled == list->unexpected ? 0 : IBV_WC_TM_SYNC_REQ,
    };
    entry->retired = &list->ops_retired;
    entry->slots = 1;
    list->ops_reported++;
    ar_cq_commit(srq->target.cq, status != IBV_WC_SUCCESS);
}

static int check_op(const struct ar_tag_list *list, const struct ibv_ops_wr *wr)
{
    if ((uint32_t)wr->opcode > IBV_WR_TAG_SYNC ||
        (wr->flags & ~(IBV_OPS_SIGNALED | IBV_OPS_TM_SYNC)))
        return ar_refuse(EINVAL, "ibv_post_srq_ops: unknown opcode %d or flags %#x", wr->opcode,
                         wr->flags);
    if (wr->opcode == IBV_WR_TAG_ADD && (uint32_t)wr->tm.add.num_sge > list->max_sge)
        return ar_refuse(EINVAL, "ibv_post_srq_ops: a tag has %d SGEs, above %u",
                         wr->tm.add.num_sge, list->max_sge);
    if (wr->opcode == IBV_WR_TAG_DEL && wr->tm.handle % AR_TAG_LIMIT >= list->size)
        return ar_refuse(EINVAL, "ibv_post_srq_ops: %#x is no tag's handle", wr->tm.handle);
    if (wr->opcode == IBV_WR_TAG_ADD && ar_list_empty(&list->unused))
        return ar_decline(ENOMEM, "ibv_post_srq_ops: all %u tags are in use", list->size);
    if (list->ops_reported - ar_retired_count(&list->ops_retired) >= list->max_ops)
        return ar_decline(ENOMEM, "ibv_post_srq_ops: %u completions are not polled", list->max_ops);
    return 0;
}

int ar_tag_list_run(const struct ar_srq *srq, struct ibv_ops_wr *wr)
{
    const int error = check_op(srq->tags, wr);
    enum ibv_wc_status status = IBV_WC_SUCCESS;

    if (error)
        return error;
    if (wr->flags & IBV_OPS_TM_SYNC)
        synchronise(srq->tags, wr->tm.unexpected_cnt);
    if (wr->opcode == IBV_WR_TAG_ADD)
        wr->tm.handle = add(srq->tags, wr);
    else if (wr->opcode == IBV_WR_TAG_DEL)
        status = delete_tag(srq->tags, wr->tm.handle);
    if ((wr->flags & IBV_OPS_SIGNALED) || status != IBV_WC_SUCCESS)
        report(srq, wr, status);
    return 0;
}
