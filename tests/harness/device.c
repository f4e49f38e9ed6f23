#include "device.h"

#include <poll.h>
#include <stdio.h>

#include "harness.h"

struct owned {
    enum kind kind;
    void *object;
    struct owned *next;
};

struct device dev;
static struct owned *newest;
static pthread_mutex_t owned_lock = PTHREAD_MUTEX_INITIALIZER;

struct ibv_context *open_context(void)
{
    return OWN(open_test_device());
}

void open_device(void)
{
    dev.context = open_context();
    dev.page = (size_t)sysconf(_SC_PAGESIZE);
    dev.gid_index = (uint8_t)setting("GID", 0);
    dev.is_anyrdma = strncmp(ibv_get_device_name(dev.context->device), "anyrdma", 7) == 0;
    dev.is_local = dev.is_anyrdma && !setting_is("WAY", "wire");
    CHECK_OK(ibv_query_device(dev.context, &dev.limits));
    CHECK_OK(ibv_query_device_ex(dev.context, NULL, &dev.attr));
    CHECK_OK(ibv_query_port(dev.context, PORT, &dev.port));
    CHECK_OK(ibv_query_gid(dev.context, PORT, dev.gid_index, &dev.gid));
    dev.pd = OWN(ibv_alloc_pd(dev.context));
    dev.queue_pd = dev.pd;
    dev.extended = setting_is("API", "extended") || setting_is("API", "unlocked");
    if (setting_is("API", "unlocked"))
        use_thread_domain();
}

void use_thread_domain(void)
{
    struct ibv_td *td = ibv_alloc_td(dev.context, &(struct ibv_td_init_attr){0});
    struct ibv_parent_domain_init_attr attr = {.pd = dev.pd, .td = td};

    NEED(td, "thread domains");
    OWN(td);
    dev.queue_pd = OWN(ibv_alloc_parent_domain(dev.context, &attr));
}

void use_locks(void)
{
    dev.queue_pd = dev.pd;
}

void need_feature(bool condition, const char *reason)
{
    if (condition)
        return;
    if (dev.is_anyrdma)
        fail("%s", reason);
    skip(reason);
}

void only_anyrdma(void)
{
    if (!dev.is_anyrdma)
        skip("only anyrdma promises this");
}

void only_local_link(void)
{
    if (!dev.is_local)
        skip("only anyrdma's local link promises this");
}

void *own(enum kind kind, void *object, const char *text)
{
    if (!object)
        fail("%s failed: %s", text, strerror(errno));

    struct owned *entry = malloc(sizeof(*entry));
    CHECK(entry);
    pthread_mutex_lock(&owned_lock);
    *entry = (struct owned){kind, object, newest};
    newest = entry;
    pthread_mutex_unlock(&owned_lock);
    return object;
}

static int destroy(enum kind kind, void *object)
{
    switch (kind) {
    case KIND_QP:
        return ibv_destroy_qp(object);
    case KIND_MW:
        return ibv_dealloc_mw(object);
    case KIND_AH:
        return ibv_destroy_ah(object);
    case KIND_SRQ:
        return ibv_destroy_srq(object);
    case KIND_MR:
        return ibv_dereg_mr(object);
    case KIND_DM:
        return ibv_free_dm(object);
    case KIND_CQ:
        return ibv_destroy_cq(object);
    case KIND_CHANNEL:
        return ibv_destroy_comp_channel(object);
    case KIND_XRCD:
        return ibv_close_xrcd(object);
    case KIND_PD:
        return ibv_dealloc_pd(object);
    case KIND_TD:
        return ibv_dealloc_td(object);
    case KIND_CONTEXT:
        return ibv_close_device(object);
    case KIND_MEMORY:
        free(object);
        break;
    }
    return 0;
}

/* The newest entry for `object`, or if that is NULL, the newest of `kind`. */
static struct owned *find(const void *object, enum kind kind)
{
    pthread_mutex_lock(&owned_lock);
    struct owned *entry = newest;
    while (entry && (object ? entry->object != object : entry->kind != kind))
        entry = entry->next;
    pthread_mutex_unlock(&owned_lock);
    return entry;
}

static int destroy_entry(struct owned *entry)
{
    const int error = destroy(entry->kind, entry->object);
    struct owned **place = &newest;

    if (error)
        return error;
    pthread_mutex_lock(&owned_lock);
    while (*place != entry)
        place = &(*place)->next;
    *place = entry->next;
    pthread_mutex_unlock(&owned_lock);
    free(entry);
    return 0;
}

int try_destroy(void *object)
{
    struct owned *entry = find(object, KIND_QP);

    CHECK(entry);
    return destroy_entry(entry);
}

void destroy_all(enum kind last)
{
    for (enum kind kind = KIND_MW; kind <= last; kind++) {
        for (struct owned *entry = NULL; (entry = find(NULL, kind));) {
            const int error = destroy_entry(entry);

            if (error)
                fail("cannot destroy an object of kind %d: %s", kind, strerror(error));
        }
    }
}

uint64_t counter(const char *name)
{
    char path[160];

    snprintf(path, sizeof(path), "/sys/class/infiniband/%s/ports/%d/hw_counters/%s",
             ibv_get_device_name(dev.context->device), PORT, name);
    return proc_field(path, "", 10);
}

static const struct {
    const char *name;
    const char *counter;
    bool is_fallback; /* carries what a forced way cannot */
} ways[] = {
    {"mapped", "mapped_requests", false},
    {"process_vm", "process_vm_requests", false},
    {"ring", "ring_requests", true},
    {"wire", "wire_requests", false},
};

const char *way_counter(void)
{
    for (size_t i = 0; i < ar_countof(ways); i++) {
        if (setting_is("WAY", ways[i].name))
            return ways[i].counter;
    }
    CHECK(!getenv("VERBS_TEST_WAY"));
    return NULL;
}

void check_no_other_way(void)
{
    for (size_t i = 0; way_counter() && i < ar_countof(ways); i++) {
        if (setting_is("WAY", ways[i].name) || (ways[i].is_fallback && dev.is_local))
            continue;
        if (counter(ways[i].counter))
            fail("%s is not 0, though another way was forced", ways[i].counter);
    }
}

bool is_readable(int fd, int timeout_ms)
{
    return poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, timeout_ms) == 1;
}

void expect_event(enum ibv_event_type type, const void *object)
{
    struct ibv_async_event event;

    if (!is_readable(dev.context->async_fd, PATIENCE_NS / AR_MS))
        fail("no event \"%s\" came", ibv_event_type_str(type));
    CHECK_OK(ibv_get_async_event(dev.context, &event));
    if (event.event_type != type)
        fail("the event is \"%s\", not \"%s\"", ibv_event_type_str(event.event_type),
             ibv_event_type_str(type));
    CHECK(object ? event.element.qp == object : event.element.port_num == PORT);
    ibv_ack_async_event(&event);
}
