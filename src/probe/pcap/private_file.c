#include "probe/pcap/private_file.h"

#include <errno.h>
#include <limits.h>
#include <linux/magic.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statfs.h>

#include "base/log.h"
#include "base/sys.h"

enum {
    MAX_LINKS = 40, /* as in the kernel */
};

/* A path is followed name by name, so that no link can change between its check and its use. */
struct walk {
    int folder;
    char *rest; /* at the end of `text`, which leaves room to put a link's target before it */
    char text[2 * PATH_MAX];
};

static int open_in(int folder, const char *name, int flags)
{
    return (int)syscall(SYS_openat, folder, name, flags | O_CLOEXEC | O_NOCTTY, 0600);
}

static bool enter(struct walk *walk, int folder)
{
    if (folder < 0)
        return false;
    ar_sys_close(walk->folder);
    walk->folder = folder;
    return true;
}

/* The rule of fs.protected_symlinks, which may be off, and covers only sticky folders. */
static bool is_planted(const struct stat *link, int folder)
{
    struct stat status;

    return link->st_uid && link->st_uid != geteuid() &&
           (syscall(SYS_fstat, folder, &status) ||
            (status.st_uid != link->st_uid && (status.st_mode & (S_IWGRP | S_IWOTH))));
}

static const char *follow(struct walk *walk, int link)
{
    const size_t room = (size_t)(walk->rest - walk->text);
    const ssize_t length = syscall(SYS_readlinkat, link, "", walk->text, room);

    if (length < 0 || (size_t)length == room)
        return strerror(length < 0 ? errno : ENAMETOOLONG);
    walk->rest = memmove(walk->rest - length, walk->text, (size_t)length);
    return *walk->rest != '/' || enter(walk, ar_sys_open("/", O_PATH)) ? NULL : strerror(errno);
}

/* Only the kernel can follow the links in /proc, and only it makes them. */
static bool is_in_proc(int folder)
{
    struct statfs system;

    return !syscall(SYS_fstatfs, folder, &system) && system.f_type == PROC_SUPER_MAGIC;
}

/* Takes the next name off the path. After the last, `fd` is set. Returns a problem, or NULL. */
static const char *step(struct walk *walk, int flags, int *fd, uint32_t *links)
{
    char name[NAME_MAX + 1] = ".";
    struct stat status;

    walk->rest += strspn(walk->rest, "/");
    const size_t length = strcspn(walk->rest, "/");
    if (length > NAME_MAX)
        return strerror(ENAMETOOLONG);
    if (length)
        *(char *)mempcpy(name, walk->rest, length) = '\0';
    walk->rest += length;

    const int no_follow = is_in_proc(walk->folder) ? 0 : O_NOFOLLOW;
    const int found = open_in(walk->folder, name, O_PATH | no_follow);
    if (found >= 0 && !syscall(SYS_fstat, found, &status) && S_ISLNK(status.st_mode)) {
        const char *problem = is_planted(&status, walk->folder)
                                  ? "its path has another user's link, in a shared folder"
                              : ++*links > MAX_LINKS ? strerror(ELOOP)
                                                     : follow(walk, found);
        ar_sys_close(found);
        return problem;
    }
    if (*walk->rest)
        return enter(walk, found) ? NULL : strerror(errno);
    ar_sys_close(found);
    *fd = open_in(walk->folder, name, flags | O_CREAT | O_NONBLOCK | no_follow);
    return *fd < 0 ? strerror(errno) : NULL;
}

static const char *check(int fd)
{
    struct stat status;

    if (syscall(SYS_fstat, fd, &status) || !S_ISREG(status.st_mode))
        return "it is not a regular file";
    return status.st_uid == geteuid() ? NULL : "it belongs to another user, who could read it";
}

int ar_private_file_open(const char *path, int flags, const char **problem)
{
    const size_t size = strlen(path) + 1;
    struct walk walk;
    uint32_t links = 0;
    int fd = -1;

    if (size > PATH_MAX) {
        *problem = strerror(ENAMETOOLONG);
        return -1;
    }
    walk.rest = memcpy(walk.text + sizeof(walk.text) - size, path, size);
    walk.folder = ar_sys_open(*path == '/' ? "/" : ".", O_PATH);
    *problem = walk.folder < 0 ? strerror(errno) : NULL;
    while (!*problem && fd < 0)
        *problem = step(&walk, flags, &fd, &links);
    ar_sys_close(walk.folder);
    if (!*problem && !(*problem = check(fd)))
        return fd;
    ar_sys_close(fd);
    return -1;
}

static bool is_private(int fd)
{
    struct stat status;

    return !syscall(SYS_fstat, fd, &status) && !(status.st_mode & (S_IRWXG | S_IRWXO));
}

bool ar_private_file_restrict(int fd, const char *path)
{
    if (is_private(fd))
        return true;
    /* Some file systems accept a mode and ignore it. */
    if (syscall(SYS_fchmod, fd, S_IRUSR | S_IWUSR) || !is_private(fd))
        return false;
    ar_log(AR_LOG_WARNING, "%s was open to other users, and is now private", path);
    return true;
}
