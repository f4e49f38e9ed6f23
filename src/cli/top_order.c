#include "cli/top_order.h"

#include <stdlib.h>
#include <string.h>

#include "cli/cli.h"
#include "cli/process_stats_fields.h"

struct item {
    json_t *value;
    size_t place;
    const char *name;
    json_int_t traffic;
};

/* A process has bytes in its counters, and a QP has requests in its queues. */
static json_int_t traffic_of(const json_t *value, enum ar_top_order order)
{
    switch (order) {
    case AR_BY_SENT:
        return ar_field_number_in(value, "counters", "sent_bytes") +
               ar_field_number_in(value, "send_queue", "completed");
    case AR_BY_RECEIVED:
        return ar_field_number_in(value, "counters", "received_bytes") +
               ar_field_number_in(value, "receive_queue", "completed");
    case AR_BY_SERVED:
        return ar_field_number(value, "served_bytes");
    default:
        return 0;
    }
}

static int compare(const void *a, const void *b)
{
    const struct item *first = a;
    const struct item *second = b;

    if (first->traffic != second->traffic)
        return first->traffic > second->traffic ? -1 : 1;
    return strverscmp(first->name, second->name)
               ?: (first->place > second->place) - (first->place < second->place);
}

/* Replaces an array of the object with a sorted one, of shallow copies. */
static void sort_field(json_t *object, const char *key, enum ar_top_order order)
{
    const json_t *list = json_object_get(object, key);
    const size_t count = json_array_size(list);

    if (!count)
        return;

    struct item *items = calloc(count, sizeof(*items));
    json_t *sorted = json_array();
    if (!items)
        ar_cli_fail(EXIT_FAILURE, "out of memory");
    for (size_t i = 0; i < count; i++) {
        json_t *value = json_array_get(list, i);

        items[i] =
            (struct item){value, i, order == AR_BY_NAME ? ar_field_text(value, "command") : "",
                          traffic_of(value, order)};
    }
    qsort(items, count, sizeof(*items), compare);
    for (size_t i = 0; i < count; i++)
        json_array_append_new(sorted, json_copy(items[i].value));
    json_object_set_new(object, key, sorted);
    free(items);
}

json_t *ar_top_sort(const json_t *report, enum ar_top_order order)
{
    json_t *copy = json_copy((json_t *)report);

    sort_field(copy, "processes", order);
    ar_field_for_each(process, copy, "processes")
        sort_field(process, "qps", order);
    return copy;
}
