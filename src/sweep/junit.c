#include "sweep/junit.h"

#include <libxml/tree.h>
#include <stdlib.h>

#include "base/clock.h"
#include "cli/cli.h"

static void *checked(void *made)
{
    if (!made)
        ar_cli_fail(EXIT_FAILURE, "out of memory");
    return made;
}

static xmlNode *add(xmlNode *parent, const char *name, const char *text)
{
    return checked(xmlNewTextChild(parent, NULL, (const xmlChar *)name, (const xmlChar *)text));
}

/* Frees `value`. */
static void set(xmlNode *node, const char *name, char *value)
{
    checked(xmlNewProp(node, (const xmlChar *)name, (const xmlChar *)value));
    free(value);
}

static void add_case(xmlNode *suite, const struct ar_case *trial)
{
    const char *result = ar_result_name(trial->result);
    char *summary = ar_cli_format("%s%s%s", result, *trial->detail ? ": " : "", trial->detail);
    char *story = ar_cli_format("%s\nrepeat: %s\n%s", summary, trial->repeat, trial->output ?: "");
    xmlNode *node = add(suite, "testcase", NULL);

    set(node, "classname", ar_cli_format("%s", trial->program));
    set(node, "name", ar_case_title(trial));
    set(node, "time", ar_cli_format("%.3f", (double)trial->time_ns / AR_SECOND));
    if (ar_result_fails(trial->result)) {
        xmlNode *failure = add(node, "failure", story);

        set(failure, "type", ar_cli_format("%s", result));
        set(failure, "message", ar_cli_format("%s", summary));
    } else {
        if (trial->result == AR_NOT_REACHED)
            set(add(node, "skipped", NULL), "message", ar_cli_format("%s", summary));
        add(node, "system-out", story);
    }
    free(story);
    free(summary);
}

void ar_junit_write(const struct ar_plan *plan, const char *command, const char *path)
{
    xmlDoc *document = checked(xmlNewDoc((const xmlChar *)"1.0"));
    xmlNode *root = checked(xmlNewNode(NULL, (const xmlChar *)"testsuites"));
    xmlNode *suite = add(root, "testsuite", NULL);
    xmlChar *text;
    int size;

    xmlDocSetRootElement(document, root);
    set(suite, "name", ar_cli_format("anyrdma sweep -- %s", command));
    set(suite, "tests", ar_cli_format("%zu", plan->count));
    set(suite, "failures",
        ar_cli_format("%zu", ar_plan_count(plan, AR_CRASHED) + ar_plan_count(plan, AR_HUNG)));
    set(suite, "errors", ar_cli_format("0"));
    set(suite, "skipped", ar_cli_format("%zu", ar_plan_count(plan, AR_NOT_REACHED)));
    for (size_t i = 0; i < plan->count; i++)
        add_case(suite, &plan->cases[i]);
    xmlDocDumpFormatMemoryEnc(document, &text, &size, "UTF-8", true);

    /* libxml2 would take the path for a URI. */
    FILE *file = fopen(path, "we");
    if (!file || fwrite(checked(text), (size_t)size, 1, file) != 1 || fclose(file))
        ar_cli_fail(AR_EXIT_USAGE, "cannot write %s: %m", path);
    xmlFree(text);
    xmlFreeDoc(document);
}
