#include "base/heap.h"

static void attach(struct ar_heap_node **link, struct ar_heap_node *node)
{
    *link = node;
    if (node)
        node->link = link;
}

/* Makes one tree of two, either of which may be NULL. The caller places its root. */
static struct ar_heap_node *meld(struct ar_heap_node *a, struct ar_heap_node *b)
{
    if (!a || !b)
        return a ?: b;

    const bool a_leads = a->key != b->key ? a->key < b->key : a->order < b->order;
    struct ar_heap_node *root = a_leads ? a : b;
    struct ar_heap_node *other = a_leads ? b : a;

    attach(&other->sibling, root->child);
    attach(&root->child, other);
    return root;
}

/* In pairs from the left, and then those from the right, which is what keeps the tree shallow. */
static struct ar_heap_node *meld_siblings(struct ar_heap_node *next)
{
    struct ar_heap_node *pairs = NULL;
    struct ar_heap_node *root = NULL;

    while (next) {
        struct ar_heap_node *a = next;
        struct ar_heap_node *b = a->sibling;

        next = b ? b->sibling : NULL;
        struct ar_heap_node *pair = meld(a, b);
        pair->sibling = pairs;
        pairs = pair;
    }
    while (pairs) {
        struct ar_heap_node *pair = pairs;

        pairs = pair->sibling;
        pair->sibling = NULL;
        root = meld(root, pair);
    }
    return root;
}

void ar_heap_add(struct ar_heap *heap, struct ar_heap_node *node, uint64_t key)
{
    *node = (struct ar_heap_node){.key = key, .order = heap->additions++};
    attach(&heap->first, meld(heap->first, node));
}

/* Its children take its place, since none of them comes before its parent. */
void ar_heap_remove(struct ar_heap_node *node)
{
    if (!node->link)
        return;

    struct ar_heap_node *heir = meld_siblings(node->child);

    if (heir)
        attach(&heir->sibling, node->sibling);
    attach(node->link, heir ?: node->sibling);
    node->link = NULL;
    node->child = node->sibling = NULL;
}

void ar_heap_merge(struct ar_heap *to, struct ar_heap *from)
{
    attach(&to->first, meld(to->first, from->first));
    to->additions = ar_max(to->additions, from->additions);
    from->first = NULL;
}

void ar_heap_take_until(struct ar_heap *heap, uint64_t key, struct ar_heap *taken)
{
    /* They come in order, so each can be the only child of the one before. */
    for (struct ar_heap_node **end = &taken->first; heap->first && heap->first->key <= key;) {
        struct ar_heap_node *node = heap->first;

        ar_heap_remove(node);
        attach(end, node);
        end = &node->child;
    }
    taken->additions = heap->additions;
}
