/* A treap, ordered by start, in which each node knows the highest end below it. */
#include "base/intervals.h"

/* NOLINTBEGIN(misc-no-recursion): the depth is logarithmic. */

/* A hash of the node's own address (SplitMix64's), which says nothing about its range. */
static uint64_t priority(const struct ar_interval *node)
{
    uint64_t hash = (uintptr_t)node;

    hash = (hash ^ hash >> 30) * 0xbf58476d1ce4e5b9;
    hash = (hash ^ hash >> 27) * 0x94d049bb133111eb;
    return hash ^ hash >> 31;
}

static bool comes_after(const struct ar_interval *a, const struct ar_interval *b)
{
    return a->start != b->start ? a->start > b->start : (uintptr_t)a > (uintptr_t)b;
}

static struct ar_interval *update(struct ar_interval *node)
{
    node->subtree_end = node->end;
    for (size_t side = 0; side < 2; side++)
        if (node->children[side])
            node->subtree_end = ar_max(node->subtree_end, node->children[side]->subtree_end);
    return node;
}

void ar_intervals_insert(struct ar_interval **root, struct ar_interval *node)
{
    struct ar_interval *top = *root;

    if (!top) {
        node->children[0] = node->children[1] = NULL;
        *root = update(node);
        return;
    }
    const bool side = comes_after(node, top);
    ar_intervals_insert(&top->children[side], node);

    struct ar_interval *child = top->children[side];
    if (priority(child) > priority(top)) {
        top->children[side] = child->children[!side];
        child->children[!side] = update(top);
        top = child;
    }
    *root = update(top);
}

static struct ar_interval *join(struct ar_interval *left, struct ar_interval *right)
{
    if (!left || !right)
        return left ? left : right;
    if (priority(left) > priority(right)) {
        left->children[1] = join(left->children[1], right);
        return update(left);
    }
    right->children[0] = join(left, right->children[0]);
    return update(right);
}

void ar_intervals_remove(struct ar_interval **root, const struct ar_interval *node)
{
    struct ar_interval *top = *root;

    if (top == node) {
        *root = join(top->children[0], top->children[1]);
    } else {
        ar_intervals_remove(&top->children[comes_after(node, top)], node);
        update(top);
    }
}

bool ar_intervals_visit(struct ar_interval *root, uintptr_t start, uintptr_t end,
                        bool (*visit)(struct ar_interval *node, void *argument), void *argument)
{
    for (struct ar_interval *node = root; node && node->subtree_end > start;
         node = node->children[1]) {
        if (!ar_intervals_visit(node->children[0], start, end, visit, argument))
            return false;
        if (node->start >= end)
            break;
        if (node->end > start && !visit(node, argument))
            return false;
    }
    return true;
}

/* NOLINTEND(misc-no-recursion) */
