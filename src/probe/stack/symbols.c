#include "probe/stack/symbols.h"

#include <backtrace.h>
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <link.h>
#include <pthread.h>
#include <stdlib.h>

#include "base/sys.h"

/* libstdc++'s, and so there whenever the program has names that need it. NOLINTNEXTLINE */
extern char *__cxa_demangle(const char *name, char *buffer, size_t *length, int *status)
    __attribute__((weak, visibility("default")));

struct search {
    uintptr_t address;
    struct ar_place place;
    uint32_t position; /* of its file in the loader's list, to which new ones are appended */
    uint64_t unloads;
    const char *symbol;
    ar_place_visitor *visit;
    void *argument;
    bool has_visited;
    bool has_stopped;
};

static char program_path[PATH_MAX];

static void find_program(void)
{
    if (syscall(SYS_readlinkat, AT_FDCWD, "/proc/self/exe", program_path, PATH_MAX - 1L) < 0)
        snprintf(program_path, sizeof(program_path), "%s", program_invocation_name);
}

static int find_file(struct dl_phdr_info *file, size_t size, void *argument)
{
    struct search *search = argument;
    const uintptr_t offset = search->address - file->dlpi_addr;

    (void)size;
    search->unloads = file->dlpi_subs;
    for (const ElfW(Phdr) *part = file->dlpi_phdr; part < file->dlpi_phdr + file->dlpi_phnum;
         part++) {
        if (part->p_type == PT_LOAD && offset - part->p_vaddr < part->p_memsz) {
            search->place.file = *file->dlpi_name ? file->dlpi_name : program_path;
            search->place.offset = offset;
            return 1;
        }
    }
    search->position++;
    return 0;
}

static struct search locate(uintptr_t return_address)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    struct search search = {.address = return_address - 1,
                            .place = {.file = "?", .offset = return_address - 1}};

    pthread_once(&once, find_program);
    dl_iterate_phdr(find_file, &search);
    return search;
}

struct ar_place ar_symbols_locate(uintptr_t return_address)
{
    return locate(return_address).place;
}

/* A file without symbols is no error. */
static void ignore_error(void *argument, const char *message, int number)
{
    (void)argument, (void)message, (void)number;
}

/* libbacktrace reads the list of libraries once, and cannot free what it has read. */
static struct backtrace_state *tables_for(const struct search *search)
{
    static struct backtrace_state *_Atomic tables;
    static _Atomic uint32_t known_files;
    static _Atomic uint64_t known_unloads;

    if (!tables || search->position >= known_files || search->unloads != known_unloads) {
        const struct search all = locate(0);

        if (!tables || all.position != known_files || all.unloads != known_unloads)
            tables = backtrace_create_state(program_path, true, ignore_error, NULL);
        known_files = all.position;
        known_unloads = all.unloads;
    }
    return tables;
}

static void take_symbol(void *argument, uintptr_t address, const char *name, uintptr_t start,
                        uintptr_t size)
{
    (void)address, (void)start, (void)size;
    ((struct search *)argument)->symbol = name;
}

static int take_place(void *argument, uintptr_t address, const char *source, int line,
                      const char *function)
{
    struct search *search = argument;
    const char *name = function ?: search->symbol;
    char *readable = name && __cxa_demangle && strncmp(name, "_Z", 2) == 0
                         ? __cxa_demangle(name, NULL, NULL, NULL)
                         : NULL;

    (void)address;
    search->place.function = readable ?: name;
    search->place.source = source;
    search->place.line = line;
    search->has_visited = true;
    search->has_stopped = !search->visit(&search->place, search->argument);
    free(readable);
    return search->has_stopped;
}

bool ar_symbols_visit(uintptr_t return_address, ar_place_visitor *visit, void *argument)
{
    const int saved_errno = errno;
    struct search search = locate(return_address);
    int cancel_state;

    /* It opens files, and its caller may hold locks. */
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    search.visit = visit;
    search.argument = argument;

    struct backtrace_state *tables = tables_for(&search);
    if (tables) {
        backtrace_syminfo(tables, search.address, take_symbol, ignore_error, &search);
        backtrace_pcinfo(tables, search.address, take_place, ignore_error, &search);
    }
    if (!search.has_visited)
        take_place(&search, search.address, NULL, 0, NULL);
    pthread_setcancelstate(cancel_state, NULL);
    errno = saved_errno;
    return !search.has_stopped;
}

struct ar_phrase ar_place_describe(const struct ar_place *place)
{
    struct ar_phrase phrase = {""};

    ar_append(phrase.text, "%.250s", place->function ?: "?");
    if (place->source)
        ar_append(phrase.text, " at %s:%d", basename(place->source), place->line);
    else
        ar_append(phrase.text, " in %s+%#" PRIxPTR, basename(place->file), place->offset);
    return phrase;
}
