/* The device's files in /sys and /dev, through each family of libc's calls. */
#include <dirent.h>
#include <dlfcn.h>
#include <glob.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/uio.h>

#include "harness/harness.h"

#define DEVICE_PATH "/sys/class/infiniband/anyrdma0"
#define PORT_PATH DEVICE_PATH "/ports/1"

/* The first line of a file, or "" if it cannot be read. */
AR_PRINTF(1, 2) static const char *line_of(const char *format, ...)
{
    static char line[256];
    char path[PATH_MAX];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(path, sizeof(path), format, arguments);
    va_end(arguments);
    note("%s", path);

    FILE *file = fopen(path, "re");
    if (!file || !fgets(line, sizeof(line), file))
        line[0] = '\0';
    if (file)
        fclose(file);
    return line;
}

static void check_groups(const char *text, const void *data, size_t size)
{
    const uint8_t *bytes = data;

    CHECK_EQ(strlen(text), size / 2 * 5);
    for (size_t i = 0; i < size / 2; i++)
        CHECK_EQ(strtoul(text + 5 * i, NULL, 16), bytes[2 * i] << 8 | bytes[2 * i + 1]);
}

SOLO(agree_with_the_queries)
{
    const bool ethernet = dev.port.link_layer == IBV_LINK_LAYER_ETHERNET;
    struct ibv_gid_entry entry;

    CHECK_OK(strcmp(dev.context->device->ibdev_path, DEVICE_PATH));
    CHECK_OK(strcmp(line_of("%s/ibdev", dev.context->device->dev_path), "anyrdma0\n"));
    check_groups(line_of(DEVICE_PATH "/node_guid"), &dev.limits.node_guid, sizeof(__be64));
    CHECK_OK(strcmp(line_of(PORT_PATH "/state"), "4: ACTIVE\n"));
    CHECK_OK(strcmp(line_of(PORT_PATH "/link_layer"), ethernet ? "Ethernet\n" : "InfiniBand\n"));
    CHECK_EQ(strtoul(line_of(PORT_PATH "/lid"), NULL, 0), dev.port.lid);

    const bool first_is_loopback = strcmp(line_of(PORT_PATH "/gid_attrs/ndevs/0"), "lo\n") == 0;
    for (int i = 0; i < dev.port.gid_tbl_len; i++) {
        const bool used = ibv_query_gid_ex(dev.context, PORT, (uint32_t)i, &entry, 0) == 0;
        const char *type = entry.gid_type == IBV_GID_TYPE_ROCE_V2 ? "RoCE v2\n" : "IB/RoCE v1\n";

        check_groups(line_of(PORT_PATH "/gids/%d", i), used ? &entry.gid : &(union ibv_gid){0},
                     sizeof(entry.gid));
        CHECK_OK(strcmp(line_of(PORT_PATH "/gid_attrs/types/%d", i), used ? type : ""));
        if (!used)
            continue;
        const char *interface = line_of(PORT_PATH "/gid_attrs/ndevs/%d", i);
        CHECK_EQ(*interface != 0, ethernet);
        if (!ethernet)
            continue;
        /* Loopback is listed only if it is all there is, and then it has the first GID. */
        const bool is_listed = strcmp(interface, "lo\n") != 0 || first_is_loopback;
        CHECK_EQ(*line_of(DEVICE_PATH "/device/net/%.*s/dev_port", (int)strlen(interface) - 1,
                          interface) != 0,
                 is_listed);
    }
}

SOLO(count_traffic)
{
    struct end *end = NEW_END();

    join_ends(end, end);
    POST_RECV(end, 1, 4096, 400);
    PERFORM(end, SEND, .length = 400);
    EXPECT_MESSAGE(end, 1, 4096, 400, 0);
    CHECK_OK(strcmp(line_of(PORT_PATH "/hw_counters/sent_bytes"), "400\n"));
    CHECK_OK(strcmp(line_of(PORT_PATH "/counters/port_xmit_data"), "100\n"));
    CHECK_OK(strcmp(line_of(PORT_PATH "/counters/port_rcv_packets"), "1\n"));
}

/* `length` is what a read into `text` has returned. */
static long number_in(char *text, ssize_t length)
{
    CHECK(length > 0 && text[length - 1] == '\n');
    text[length] = '\0';
    return strtol(text, NULL, 10);
}

SOLO(are_current_at_each_read_from_the_start)
{
    const char *path = PORT_PATH "/hw_counters/sent_bytes";
    const int fds[] = {open(path, O_RDONLY), dup(open(path, O_RDONLY)), open(path, O_RDONLY)};
    FILE *streams[] = {fopen(path, "r"), fdopen(open(path, O_RDONLY), "r")};
    struct end *end = NEW_END();
    char text[32];
    const struct iovec part = {text, sizeof(text) - 1};

    join_ends(end, end);
    for (long sent = 600; sent <= 1800; sent += 600) {
        POST_RECV(end, 1, 4096, 600);
        PERFORM(end, SEND, .length = 600);
        EXPECT_MESSAGE(end, 1, 4096, 600, 0);

        /* The text is made by the read, not by the open or the seek before the traffic. */
        CHECK_EQ(number_in(text, read(fds[0], text, part.iov_len)), sent);
        CHECK(read(fds[0], text, 1) == 0 && lseek(fds[0], 0, SEEK_SET) == 0);
        CHECK_OK(lseek(fds[1], 0, SEEK_SET));
        CHECK_EQ(number_in(text, readv(fds[1], &part, 1)), sent);
        CHECK_EQ(number_in(text, sent == 1200 ? preadv(fds[2], &part, 1, 0)
                                              : pread(fds[2], text, part.iov_len, 0)),
                 sent);
        for (size_t i = 0; i < ar_countof(streams); i++) {
            CHECK_EQ(number_in(text, (ssize_t)fread(text, 1, part.iov_len, streams[i])), sent);
            rewind(streams[i]);
        }
    }

    /* A read in pieces sees one text. */
    CHECK_EQ(read(fds[0], text, 1), 1);
    POST_RECV(end, 1, 4096, 600);
    PERFORM(end, SEND, .length = 600);
    CHECK_EQ(number_in(text, 1 + read(fds[0], text + 1, 8)), 1800);
    CHECK_OK(fclose(streams[0]));
    CHECK(freopen("/dev/null", "r", streams[1]) && fclose(streams[1]) == 0);
}

SOLO(leave_other_descriptors_alone)
{
    const int number = open(PORT_PATH "/state", O_RDONLY);
    char text[8] = "";

    CHECK_OK(close(number));
    CHECK_EQ(memfd_create("other", 0), number);
    CHECK(fchmod(number, S_ISVTX | 0444) == 0 && pwrite(number, "mine", 4, 0) == 4);
    CHECK(read(number, text, 7) == 4 && pread(number, text, 7, 0) == 4);
    CHECK_OK(strcmp(text, "mine"));
}

SOLO(fail_to_read_an_empty_gid_entry)
{
    char path[PATH_MAX];
    char text[8];

    for (int i = 0; i < 2; i++) {
        snprintf(path, sizeof(path), PORT_PATH "/gid_attrs/%s/%d", i ? "types" : "ndevs",
                 dev.port.gid_tbl_len - 1);
        FILE *stream = fopen(path, "r");
        CHECK(stream);
        CHECK_FAILS(read(fileno(stream), text, sizeof(text)), EINVAL);
        CHECK_REFUSED(fgets(text, sizeof(text), stream), EINVAL);
        CHECK(ferror(stream) && fclose(stream) == 0);
    }
}

SOLO(have_a_status)
{
    int (*old_stat)(int, const char *, struct stat *) = dlsym(RTLD_DEFAULT, "__xstat");
    char node[PATH_MAX];
    struct statx extended;
    struct stat status;

    snprintf(node, sizeof(node), "/dev/infiniband/%s", dev.context->device->dev_name);
    CHECK(stat(node, &status) == 0 && S_ISCHR(status.st_mode));
    CHECK(statx(AT_FDCWD, node, 0, STATX_TYPE, &extended) == 0 && S_ISCHR(extended.stx_mode));
    CHECK(old_stat(0, PORT_PATH, &status) == 0 && S_ISDIR(status.st_mode));
    CHECK(lstat(PORT_PATH "/state", &status) == 0 && S_ISREG(status.st_mode));
    CHECK_OK(access(node, R_OK | W_OK));
    CHECK_OK(close(open(node, O_RDWR)));
    CHECK_FAILS(eaccess(PORT_PATH "/state", W_OK), EACCES);
    CHECK_FAILS(readlink(PORT_PATH, node, sizeof(node)), EINVAL);
}

static bool is_same_file(const char *one, const char *other)
{
    struct stat a;
    struct stat b;

    note("%s and %s", one, other);
    return stat(one, &a) == 0 && stat(other, &b) == 0 && a.st_dev == b.st_dev &&
           a.st_ino == b.st_ino;
}

SOLO(have_links)
{
    char function[PATH_MAX];
    char path[PATH_MAX];
    char target[256] = "";
    struct stat status;

    CHECK(realpath(DEVICE_PATH "/device", function));
    CHECK(realpath("//sys/class//infiniband/./anyrdma0/ports/../../..", path));
    CHECK_OK(strcmp(path, function));
    char *allocated = canonicalize_file_name(DEVICE_PATH "/device/subsystem/..");
    CHECK(allocated && strcmp(allocated, "/sys/bus") == 0);
    free(allocated);

    CHECK(readlink(DEVICE_PATH "/device", target, sizeof(target)) > 0);
    CHECK(strncmp(target, "../../..", 8) == 0 && strcmp(target + 8, strrchr(function, '/')) == 0);
    CHECK_EQ(readlink(DEVICE_PATH, target, 3), 3);
    CHECK(lstat(DEVICE_PATH, &status) == 0 && S_ISLNK(status.st_mode));
    CHECK(lstat(DEVICE_PATH "/", &status) == 0 && S_ISDIR(status.st_mode));
    CHECK(is_same_file(DEVICE_PATH "/device/infiniband/anyrdma0/subsystem/anyrdma0", DEVICE_PATH));
    CHECK(is_same_file(DEVICE_PATH "/subsystem/..", "/sys/class"));

    CHECK_FAILS(open(DEVICE_PATH, O_RDONLY | O_NOFOLLOW), ELOOP);
    CHECK_FAILS(open(DEVICE_PATH, O_PATH | O_NOFOLLOW | O_DIRECTORY), ENOTDIR);
    const int link = open(DEVICE_PATH, O_PATH | O_NOFOLLOW);
    CHECK(fstat(link, &status) == 0 && S_ISLNK(status.st_mode));
    CHECK(readlinkat(link, "", target, 13) == 13 && strncmp(target, "../../devices", 13) == 0);
}

SOLO(can_be_the_working_folder)
{
    const int before = open(".", O_RDONLY);
    char port[PATH_MAX];
    char now[PATH_MAX];
    struct rlimit limit;
    struct rlimit limit_after;
    glob_t found;

    CHECK_OK(getrlimit(RLIMIT_LOCKS, &limit));
    CHECK_FAILS(chdir(PORT_PATH "/state"), ENOTDIR);
    CHECK(chdir(DEVICE_PATH) == 0 && chdir("ports/1") == 0 && realpath(PORT_PATH, port));
    CHECK(getcwd(now, sizeof(now)) && strcmp(now, port) == 0);
    CHECK(realpath(".", now) && strcmp(now, port) == 0);
    CHECK_REFUSED(getcwd(now, 20), ERANGE);
    CHECK(is_same_file(".", PORT_PATH) && is_same_file("../..", DEVICE_PATH));
    CHECK_OK(strcmp(line_of("state"), "4: ACTIVE\n"));
    CHECK(glob("li?", 0, NULL, &found) == 0 && strcmp(found.gl_pathv[0], "lid") == 0);
    globfree(&found);
    /* These exist as seen from the real folder that stands in. */
    CHECK_FAILS(access("kernel", F_OK), ENOENT);
    CHECK_FAILS(open("../../dev/null", O_WRONLY), ENOENT);
    CHECK_FAILS(chdir("../../dev"), ENOENT);

    CHECK(fchdir(open("/dev/infiniband", O_RDONLY)) == 0 && is_same_file("../null", "/dev/null"));
    CHECK(chdir("..") == 0 && getcwd(now, sizeof(now)) && strcmp(now, "/dev") == 0);
    CHECK(is_same_file("infiniband/rdma_cm", "/dev/infiniband/rdma_cm"));
    CHECK(chdir("infiniband") == 0 && fchdir(before) == 0 && access("rdma_cm", F_OK) == -1);
    CHECK(getrlimit(RLIMIT_LOCKS, &limit_after) == 0 && limit_after.rlim_cur == limit.rlim_cur);
}

SOLO(fail_as_files_do)
{
    const char *volatile nowhere = (const char *)1;
    char long_path[1024] = DEVICE_PATH "/";
    struct stat status;

    memset(strchr(long_path, '\0'), 'x', 900);
    CHECK_EQ(stat(long_path, &status), -1);
    CHECK_FAILS(open(PORT_PATH "/state", O_WRONLY), EACCES);
    CHECK_FAILS(open(PORT_PATH "/state", O_RDONLY | O_DIRECTORY), ENOTDIR);
    CHECK_FAILS(open(PORT_PATH, O_RDWR), EISDIR);
    CHECK_FAILS(read(open(PORT_PATH, O_RDONLY), long_path, 1), EISDIR);
    CHECK_FAILS(stat(PORT_PATH "/state/", &status), ENOTDIR);
    CHECK_FAILS(stat(PORT_PATH "/state/../lid", &status), ENOTDIR);
    CHECK_FAILS(stat(PORT_PATH "/missing/../lid", &status), ENOENT);
    CHECK_FAILS(pread(open(PORT_PATH "/state", O_RDONLY), (char *)nowhere, 1, 0), EFAULT);
    CHECK_FAILS(open(PORT_PATH "/stat", O_RDONLY), ENOENT);
    CHECK_FAILS(open(PORT_PATH "/gids/00", O_RDONLY), ENOENT);
    CHECK_FAILS(open(DEVICE_PATH "1/node_guid", O_RDONLY), ENOENT);
    CHECK_REFUSED(fopen(PORT_PATH "/state", "w"), EACCES);
    CHECK_FAILS(access(nowhere, F_OK), EFAULT);
}

SOLO(open_relative_to_a_folder)
{
    const int folder = dup(open(DEVICE_PATH, O_RDONLY | O_DIRECTORY));
    const int file = openat(folder, "ports/1/state", O_RDONLY);
    struct stat by_name = {0};
    struct stat status = {0};
    char text[4] = "";

    CHECK(read(file, text, 3) == 3 && strcmp(text, "4: ") == 0);
    CHECK_EQ(fcntl(file, F_GETFD), 0);
    CHECK_EQ(fcntl(openat(folder, "fw_ver", O_RDONLY | O_CLOEXEC), F_GETFD), FD_CLOEXEC);
    CHECK(fstat(folder, &status) == 0 && stat(DEVICE_PATH, &by_name) == 0);
    CHECK(S_ISDIR(status.st_mode) && status.st_ino == by_name.st_ino);
    CHECK_FAILS(fstatat(folder, "missing", &status, 0), ENOENT);
    CHECK_OK(fstatat(folder, "subsystem/../../../dev/null", &status, 0));
    CHECK(S_ISCHR(status.st_mode));
    CHECK_FAILS(openat(file, "state", O_RDONLY), ENOTDIR);

    const int root = open("/proc/self/root", O_PATH); /* QEMU has another folder for "/" */
    CHECK(fstatat(root, &DEVICE_PATH[1], &status, 0) == 0 && status.st_ino == by_name.st_ino);
    CHECK_EQ(readlinkat(openat(root, "sys/class", O_RDONLY), "infiniband/anyrdma0", text, 2), 2);
}

static const char *next_name(DIR *folder)
{
    const struct dirent *entry = readdir(folder);

    return entry ? entry->d_name : "";
}

SOLO(can_be_listed)
{
    const size_t descriptors = proc_entries("/proc/self/fd", NULL);
    DIR *folder = opendir(PORT_PATH "/gid_attrs");
    struct dirent **names = NULL;
    glob_t found;

    CHECK(folder);
    CHECK(strcmp(next_name(folder), ".") == 0 && strcmp(next_name(folder), "..") == 0);
    const long place = telldir(folder);
    CHECK(strcmp(next_name(folder), "ndevs") == 0 && strcmp(next_name(folder), "types") == 0);
    CHECK_OK(*next_name(folder));
    seekdir(folder, place);
    CHECK_OK(strcmp(next_name(folder), "ndevs"));
    CHECK_OK(faccessat(dirfd(folder), "types/0", R_OK, 0));
    CHECK_OK(closedir(folder));

    const int count = scandir(PORT_PATH "/gids", &names, NULL, versionsort);
    CHECK_EQ(count, dev.port.gid_tbl_len + 2);
    for (int i = 0; i < count; i++) {
        CHECK(i < 2 || strtol(names[i]->d_name, NULL, 10) == i - 2);
        free(names[i]);
    }
    free(names);

    CHECK_OK(glob("/sys/cl*/inf*d/any*/ports/*/l?d", 0, NULL, &found));
    CHECK(found.gl_pathc == 1 && strcmp(found.gl_pathv[0], PORT_PATH "/lid") == 0);
    globfree(&found);
    CHECK_EQ(proc_entries("/proc/self/fd", NULL), descriptors);
}
