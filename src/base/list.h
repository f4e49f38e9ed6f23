/* A circular, doubly linked list whose nodes live inside their owners. */
#pragma once

#include "base/compiler.h"

struct ar_list {
    struct ar_list *next;
    struct ar_list *prev;
};

#define AR_LIST_INIT(name) \
    {                      \
        &(name), &(name)   \
    }

static inline void ar_list_init(struct ar_list *list)
{
    list->next = list;
    list->prev = list;
}

/* Also tells whether an initialised node is on no list. */
static inline bool ar_list_empty(const struct ar_list *list)
{
    return list->next == list;
}

static inline void ar_list_append(struct ar_list *list, struct ar_list *node)
{
    node->next = list;
    node->prev = list->prev;
    list->prev->next = node;
    list->prev = node;
}

/* Harmless on a node that is on no list. */
static inline void ar_list_remove(struct ar_list *node)
{
    node->prev->next = node->next;
    node->next->prev = node->prev;
    ar_list_init(node);
}

/* Moves every node of `from` to the end of `to`. */
static inline void ar_list_splice(struct ar_list *to, struct ar_list *from)
{
    if (ar_list_empty(from))
        return;
    from->next->prev = to->prev;
    to->prev->next = from->next;
    from->prev->next = to;
    to->prev = from->prev;
    ar_list_init(from);
}

#define ar_list_first(list, type, member) ar_container_of((list)->next, type, member)

/* Declares `item`. The body may remove that item, but no other. */
/* NOLINTBEGIN(bugprone-macro-parentheses): a type and a declared name take none */
#define ar_list_for_each(type, item, list, member)                                                \
    for (type *item = NULL, *item##_at = (type *)(list)->next;                                    \
         (void *)item##_at != (const void *)(list) &&                                             \
         (item = ar_container_of(item##_at, type, member), item##_at = (type *)item->member.next, \
         true);)
/* NOLINTEND(bugprone-macro-parentheses) */
