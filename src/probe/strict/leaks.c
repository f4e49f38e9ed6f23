#include "probe/strict/leaks.h"

#include "probe/leftovers.h"
#include "probe/strict/findings.h"

/* librdmacm never frees its own PD, so PDs alone are no finding. */
static void report_leftovers(const struct ar_context *context, void *when)
{
    const struct ar_object *example = NULL;
    char list[300] = "";
    char title[64];

    for (enum ar_kind kind = 0; kind < AR_KIND_COUNT; kind++) {
        uint32_t count = 0;

        ar_list_for_each(struct ar_object, object, &context->objects[kind], node) {
            if (ar_strict_is_suppressed(AR_CHECK_LEAK, object->origin))
                continue;
            count++;
            if (!example && kind != AR_KIND_PD)
                example = object;
        }
        if (count)
            ar_append(list, "%s%u %s%s", *list ? ", " : "", count, ar_kind_name(kind),
                      count == 1 ? "" : "s");
    }
    if (!example)
        return;
    snprintf(title, sizeof(title), "one %s was created at", ar_kind_name(example->kind));
    ar_strict_report(AR_CHECK_LEAK, (struct ar_trace){.earlier = {{title, example->origin}}},
                     "never destroyed %s: %s", (const char *)when, list);
}

void ar_strict_report_leaks_at_close(struct ibv_context *context)
{
    if (ar_strict_wants(AR_CHECK_LEAK))
        ar_leftovers_visit(context, report_leftovers, "before ibv_close_device");
}

void ar_strict_report_leaks_at_exit(void)
{
    if (ar_strict_wants(AR_CHECK_LEAK))
        ar_leftovers_visit_all(report_leftovers, "before exit");
}
