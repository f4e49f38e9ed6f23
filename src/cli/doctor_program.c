/* Whether the loader would put the library into a program, judged by its file alone. */
#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "cli/cli.h"
#include "cli/doctor.h"

static bool has_interpreter(int fd, const Elf64_Ehdr *header)
{
    Elf64_Phdr segment;

    for (uint32_t i = 0; i < header->e_phnum; i++)
        if (pread(fd, &segment, sizeof(segment),
                  (off_t)(header->e_phoff + (uint64_t)i * header->e_phentsize)) ==
                sizeof(segment) &&
            segment.p_type == PT_INTERP)
            return true;
    return false;
}

static bool is_for_this_machine(const Elf64_Ehdr *header)
{
    /* The linker's name for this executable's own header. */
    extern const Elf64_Ehdr __ehdr_start __attribute__((visibility("hidden")));

    return header->e_ident[EI_CLASS] == __ehdr_start.e_ident[EI_CLASS] &&
           header->e_machine == __ehdr_start.e_machine;
}

static bool gains_privilege(int fd, const struct stat *status)
{
    return ((status->st_mode & S_ISUID) && status->st_uid != getuid()) ||
           ((status->st_mode & S_ISGID) && status->st_gid != getgid()) ||
           (getuid() && fgetxattr(fd, "security.capability", NULL, 0) > 0);
}

static void examine_file(const char *path, int fd, const struct stat *status)
{
    Elf64_Ehdr header = {0};
    const ssize_t size = pread(fd, &header, sizeof(header), 0);

    if (size >= 2 && memcmp(&header, "#!", 2) == 0)
        ar_doctor_say(AR_DOCTOR_LIMIT, "name the program that it starts",
                      "%s is a script: what it starts inherits the device", path);
    else if (size != sizeof(header) || memcmp(header.e_ident, ELFMAG, SELFMAG) != 0)
        ar_doctor_say(AR_DOCTOR_FAILURE, "name an executable", "%s is not a program", path);
    else if (!is_for_this_machine(&header))
        ar_doctor_say(AR_DOCTOR_FAILURE, "build it and anyrdma for the same 64-bit architecture",
                      "%s is built for another architecture", path);
    else if (!has_interpreter(fd, &header))
        ar_doctor_say(AR_DOCTOR_FAILURE, "link it dynamically, with libibverbs.so",
                      "%s is statically linked, so nothing can be preloaded", path);
    else if (gains_privilege(fd, status))
        ar_doctor_say(AR_DOCTOR_FAILURE, "run a plain copy of it; the device needs no privilege",
                      "%s is setuid or setgid, or has capabilities, so the loader ignores "
                      "LD_PRELOAD",
                      path);
    else
        ar_doctor_say(AR_DOCTOR_OK, NULL, "%s can be given the device", path);
}

void ar_doctor_examine_program(const char *name)
{
    char *path = ar_cli_search_path(name, X_OK);
    const int fd = path ? open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC) : -1;
    struct stat status;

    if (fd < 0 || fstat(fd, &status))
        ar_doctor_say(AR_DOCTOR_FAILURE, "check the name and PATH", "%s: %s", name,
                      strerror(path ? errno : ENOENT));
    else
        examine_file(path, fd, &status);
    if (fd >= 0)
        close(fd);
    free(path);
}
