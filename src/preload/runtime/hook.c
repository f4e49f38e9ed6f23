/* Reads the symbol tables of the libraries that follow ours in the loader's list. */
#include "preload/runtime/hook.h"

#include <errno.h>
#include <link.h>

enum {
    VERSION_HIDDEN = 0x8000
};

struct symbol_table {
    const ElfW(Sym) * symbols;
    const char *names;
    const ElfW(Half) * versions;
    const uint32_t *gnu_hash;
    const uint32_t *old_hash;
};

struct range {
    uint32_t first;
    uint32_t end;
};

bool ar_hook_same_name(const char *a, const char *b)
{
    while (*a && *a == *b)
        a++, b++;
    return *a == *b;
}

static uintptr_t distance(uintptr_t a, uintptr_t b)
{
    return a > b ? a - b : b - a;
}

static const void *find_section(const struct link_map *library, ElfW(Sxword) tag)
{
    for (const ElfW(Dyn) *entry = library->l_ld; entry && entry->d_tag != DT_NULL; entry++) {
        const uintptr_t raw = entry->d_un.d_ptr;
        const uintptr_t moved = raw + library->l_addr;
        const uintptr_t here = (uintptr_t)entry;

        /*
         * The loader relocates these entries only where they are writable. A library may be linked
         * above where it is loaded, as gVisor's vDSO is, so only nearness tells which it did.
         */
        if (entry->d_tag == tag)
            return (const void *)(distance(moved, here) < distance(raw, here) ? moved : raw);
    }
    return NULL;
}

/* The symbols among which `name` must be: one chain of the GNU hash table, or else all. */
static struct range candidates(const struct symbol_table *table, const char *name)
{
    const uint32_t *header = table->gnu_hash;
    uint32_t hash = 5381;

    if (!header)
        return (struct range){1, table->old_hash ? table->old_hash[1] : 0};
    for (; *name; name++)
        hash = hash * 33 + (unsigned char)*name;

    const uint32_t *buckets = (const uint32_t *)((const ElfW(Addr) *)(header + 4) + header[2]);
    const uint32_t *chains = buckets + header[0];
    struct range range = {header[0] ? buckets[hash % header[0]] : 0, 0};
    if (range.first)
        for (range.end = range.first + 1; !(chains[range.end - 1 - header[1]] & 1);)
            range.end++;
    return range;
}

/* The default version of a function, or with `old` an earlier one; or else the one there is. */
static void *find_version(const struct link_map *library, const char *name, bool old)
{
    const struct symbol_table table = {
        find_section(library, DT_SYMTAB), find_section(library, DT_STRTAB),
        find_section(library, DT_VERSYM), find_section(library, DT_GNU_HASH),
        find_section(library, DT_HASH),
    };
    void *found = NULL;

    if (!table.symbols || !table.names)
        return NULL;
    const struct range range = candidates(&table, name);
    for (uint32_t i = range.first; i < range.end; i++) {
        const ElfW(Sym) *symbol = &table.symbols[i];
        const int type = ELF64_ST_TYPE(symbol->st_info);

        if (symbol->st_shndx == SHN_UNDEF || (type != STT_FUNC && type != STT_GNU_IFUNC) ||
            !ar_hook_same_name(table.names + symbol->st_name, name))
            continue;
        found = (void *)(library->l_addr + symbol->st_value);
        /* Told of no CPU features, a resolver picks the plainest of its functions. */
        if (type == STT_GNU_IFUNC)
            found = ((void *(*)(uint64_t))found)(0);
        if (!table.versions || old == !!(table.versions[i] & VERSION_HIDDEN))
            break;
    }
    return found;
}

static void *find_function(const struct link_map *library, const char *name)
{
    return find_version(library, name, false);
}

static long missing_function(void)
{
    errno = ENOSYS;
    return -1;
}

static void *find_next(const char *name, bool old)
{
    const struct link_map *library = _r_debug.r_map;
    void *earlier = NULL;

    /* libc comes before us only if we were opened by dlopen, not preloaded. */
    for (; library && library->l_ld != _DYNAMIC; library = library->l_next) {
        void *found = find_version(library, name, old);

        if (found && find_function(library, "gnu_get_libc_version"))
            earlier = found;
    }
    /* The search ends at libc, since what follows it may be unloaded at any time. */
    while (!earlier && library && (library = library->l_next)) {
        void *found = find_version(library, name, old);

        if (found)
            return found;
        if (find_function(library, "gnu_get_libc_version"))
            break;
    }
    return earlier ? earlier : (void *)missing_function;
}

void *ar_hook_find_next(const char *name)
{
    return find_next(name, false);
}

void *ar_hook_find_next_old(const char *name)
{
    return find_next(name, true);
}

void *ar_hook_find_own(const char *name)
{
    const struct link_map *library = _r_debug.r_map;

    while (library && library->l_ld != _DYNAMIC)
        library = library->l_next;
    return library ? find_function(library, name) : NULL;
}
