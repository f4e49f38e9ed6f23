#include "probe/sites.h"

#include "probe/stack/symbols.h"

/* The headers' functions that lead to a verb with a fault. Unoptimised, each has its own frame. */
static const char wrappers[] =
    "___ibv_query_port|__ibv_reg_mr|__ibv_reg_mr_iova|ibv_alloc_mw|ibv_alloc_null_mr|"
    "ibv_alloc_parent_domain|ibv_bind_mw|ibv_create_cq_ex|ibv_create_qp_ex|ibv_create_srq_ex|"
    "ibv_open_qp|ibv_poll_cq|ibv_post_recv|ibv_post_send|ibv_post_srq_ops|ibv_post_srq_recv|"
    "ibv_query_device_ex|ibv_reg_dm_mr|ibv_req_notify_cq|ibv_start_poll|ibv_wr_complete|"
    "rdma_dereg_mr|rdma_get_recv_comp|rdma_get_send_comp|rdma_post_read|rdma_post_readv|"
    "rdma_post_recv|rdma_post_recvv|rdma_post_send|rdma_post_sendv|rdma_post_ud_send|"
    "rdma_post_write|rdma_post_writev|rdma_reg_msgs|rdma_reg_read|rdma_reg_write";

#define STARTS_WITH(bytes, literal) (strncmp(bytes, literal, sizeof(literal) - 1) == 0)

/* This library has frames further out too: librdmacm's commands come through its hook of write. */
static bool is_below_program(const struct ar_place *place)
{
    return place->file == ar_symbols_locate((uintptr_t)ar_site_find + 1).file ||
           STARTS_WITH(basename(place->file), "libibverbs.so") ||
           STARTS_WITH(basename(place->file), "librdmacm.so");
}

/* In a stripped file a wrapper shows only by its code: it returns as soon as the verb has. */
static bool returns_at_once(uintptr_t return_address)
{
#ifdef __x86_64__
    const char *code = (const char *)return_address;

    if (STARTS_WITH(code, "\xeb")) /* jmp */
        code += 2 + (int8_t)code[1];
    if (STARTS_WITH(code, "\x90")) /* nop */
        code++;
    /* gcc's "leave; ret", and clang's "add $N, %rsp; pop %rbp; ret" */
    return STARTS_WITH(code, "\xc9\xc3") ||
           (STARTS_WITH(code, "\x48\x83\xc4") && STARTS_WITH(code + 4, "\x5d\xc3"));
#else
    (void)return_address;
    return false;
#endif
}

static bool is_wrapper(const struct ar_place *place)
{
    char name[32];

    /* A program that does not include a header may use its names. */
    if (!place->function ||
        (place->source && ar_word_index("verbs.h|rdma_verbs.h", basename(place->source)) < 0))
        return false;
    /* Without the parameters of C++, and the suffix of a compiler's copy. */
    snprintf(name, sizeof(name), "%.*s", (int)strcspn(place->function, "(."), place->function);
    return ar_word_index(wrappers, name) >= 0;
}

static bool pass_wrappers(const struct ar_place *place, void *argument)
{
    struct ar_site *site = argument;

    if (is_wrapper(place))
        return true;
    snprintf(site->file, sizeof(site->file), "%s", basename(place->file));
    snprintf(site->function, sizeof(site->function), "%s", place->function ?: "");
    snprintf(site->source, sizeof(site->source), "%s", basename(place->source ?: ""));
    site->offset = place->offset;
    site->line = place->line;
    return false;
}

static bool is_site(uintptr_t return_address, struct ar_site *site)
{
    return !ar_symbols_visit(return_address, pass_wrappers, site) &&
           (*site->function || !returns_at_once(return_address));
}

bool ar_site_find(const struct ar_stack *stack, struct ar_site *site)
{
    for (uint32_t i = 0; i < stack->depth; i++) {
        const struct ar_place place = ar_symbols_locate(stack->frames[i]);

        if (!is_below_program(&place) && is_site(stack->frames[i], site))
            return true;
    }
    return false;
}

static bool is_named(const char *file, uint64_t offset, const struct ar_fault_spec *spec)
{
    return offset == spec->site_offset && ar_fault_hash(file) == spec->site_file;
}

bool ar_site_matches(const struct ar_stack *stack, const struct ar_fault_spec *spec)
{
    bool is_innermost = true;
    struct ar_site site;

    /* Symbols are read only if it matters whether the frames on the way are wrappers. */
    for (uint32_t i = 0; stack && i < stack->depth; i++) {
        const struct ar_place place = ar_symbols_locate(stack->frames[i]);

        if (is_named(basename(place.file), place.offset, spec))
            return is_innermost ||
                   (ar_site_find(stack, &site) && is_named(site.file, site.offset, spec));
        is_innermost &= is_below_program(&place);
    }
    return false;
}
