#include "cli/unwrapped_verbs.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <gelf.h>
#include <stdio.h>
#include <unistd.h>

#include "base/compiler.h"

static const char *const need_no_wrapper[] = {
    /* They use public fields alone. */
    "ibv_@(ack_async_event|ack_cq_events|get_device_name)",
    /* They convert values. */
    "ibv_@(*_str|rate_to_*|copy_*_kern)",
    /* They take no object. */
    "ibv_@(fork_init|do?(nt)fork_range|register_driver|get_sysfs_path|read_sysfs_file)",
    /* They take objects that the device refuses to make. */
    "ibv_@(unimport_*|dealloc_dmah|@(destroy|set|inc|read)?(_err)_comp_cntr)",
    /* They are for providers. */
    "ibv_@(cmd_*|read_ibdev_sysfs_file)",
};

static bool lacks_wrapper(const char *name, void *library)
{
    if (fnmatch("?(_)ibv_*", name, FNM_EXTMATCH) != 0)
        return false;
    for (size_t i = 0; i < ar_countof(need_no_wrapper); i++)
        if (fnmatch(need_no_wrapper[i], name, FNM_EXTMATCH) == 0)
            return false;

    /* The first definition is the one that programs get. */
    Dl_info found;
    return !dladdr(dlsym(RTLD_DEFAULT, name), &found) || found.dli_fbase == library;
}

static void list_symbols(Elf *elf, Elf_Scn *section, void *library, FILE *list)
{
    Elf_Data *symbols = elf_getdata(section, NULL);
    GElf_Shdr header;
    GElf_Sym symbol;

    if (!gelf_getshdr(section, &header) || header.sh_type != SHT_DYNSYM)
        return;
    for (int i = 0; gelf_getsym(symbols, i, &symbol); i++) {
        const char *name = elf_strptr(elf, header.sh_link, symbol.st_name);

        if (name && symbol.st_shndx != SHN_UNDEF && lacks_wrapper(name, library))
            fprintf(list, "%s%s", ftell(list) ? ", " : "", name);
    }
}

char *ar_unwrapped_verbs(void)
{
    Dl_info library;
    char *names = NULL;
    size_t size;

    if (!dladdr(dlsym(RTLD_DEFAULT, "ibv_wc_status_str"), &library))
        return NULL;
    elf_version(EV_CURRENT);

    const int fd = open(library.dli_fname, O_RDONLY | O_CLOEXEC);
    Elf *elf = elf_begin(fd, ELF_C_READ, NULL);
    FILE *list = elf ? open_memstream(&names, &size) : NULL;
    for (Elf_Scn *section = NULL; list && (section = elf_nextscn(elf, section));)
        list_symbols(elf, section, library.dli_fbase, list);
    if (list)
        fclose(list);
    elf_end(elf);
    close(fd);
    return names;
}
