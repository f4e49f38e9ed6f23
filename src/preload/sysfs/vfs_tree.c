#include "preload/sysfs/vfs_tree.h"

#include <string.h>
#include <sys/sysmacros.h>

#include "base/clock.h"
#include "base/options.h"
#include "preload/runtime/start.h"
#include "preload/runtime/wrapper.h"
#include "preload/sysfs/layout.h"

/* An id is a tag, a route, an index and a device's index. */
#define ID_TAG UINT64_C(0x5a)
enum {
    ID_INDEX_SHIFT = 4,
    ID_ROUTE_SHIFT = 12,
    ID_TAG_SHIFT = 56,
};
_Static_assert(AR_MAX_DEVICES <= 1 << ID_INDEX_SHIFT, "an id must have room for every device");

/* Returns how many children a node has. `child` gets the one at `place`, if there is one. */
static uint32_t find_node(const struct ar_vfs_node *folder, uint32_t place,
                          const struct ar_vfs_node **child)
{
    uint32_t count = 0;

    for (const struct ar_vfs_node *node = folder->children; node; node = node->children)
        for (; node->name || node->list; node++)
            if (count++ == place)
                *child = node;
    return count;
}

static bool is_per_device(const struct ar_vfs_node *node)
{
    return node->list || strchr(node->name, '$');
}

/* What a device calls entry number `index` of a node. False if it has no such entry. */
static bool get_name(const struct ar_vfs_entry *folder, const struct ar_vfs_node *node,
                     uint32_t device_index, uint32_t index, struct ar_vfs_name *name)
{
    struct ar_device *device = NULL;

    if (is_per_device(node)) {
        device = folder->absent >> device_index & 1 ? NULL : ar_preload_device(device_index);
        if (!device || !ar_preload_is_present(device))
            return false;
    }
    if (node->list)
        return AR_UNCANCELLED(node->list(folder->path, device, index, name));
    ar_sysfs_expand(node->name, device, "", name->text, sizeof(name->text));
    return index == 0;
}

static uint32_t devices_with(const struct ar_vfs_entry *folder, const struct ar_vfs_node *node,
                             uint32_t index, const char *name)
{
    struct ar_vfs_name other;
    uint32_t devices = 0;

    for (uint32_t device = 0; device < AR_MAX_DEVICES; device++)
        if (get_name(folder, node, device, index, &other) && strcmp(other.text, name) == 0)
            devices |= 1U << device;
    return devices;
}

static bool append_name(char *path, const char *name, size_t length)
{
    const size_t used = path[1] ? strlen(path) : 0;

    if (used + length + 2 > AR_VFS_PATH_MAX)
        return false;
    path[used] = '/';
    *(char *)mempcpy(path + used + 1, name, length) = '\0';
    return true;
}

/* The first entry from the cursor on, or the one that is `wanted`. `child` may be `folder`. */
static bool find_child(const struct ar_vfs_entry *folder, struct ar_vfs_cursor *at,
                       const char *wanted, struct ar_vfs_entry *child)
{
    const struct ar_vfs_node *node = NULL;
    struct ar_vfs_name name;

    for (uint32_t count; at->node < (count = find_node(folder->node, at->node, &node));
         at->node++, at->device = 0) {
        const bool is_shared = !is_per_device(node);

        /* So a path that only passes by the tree does not make the devices. */
        if (wanted && node->name && strncmp(wanted, node->name, strcspn(node->name, "$")) != 0)
            continue;
        for (; at->device < (is_shared ? 1 : AR_MAX_DEVICES); at->device++, at->index = 0) {
            while (get_name(folder, node, at->device, at->index, &name)) {
                const uint32_t index = at->index++;

                if (wanted && strcmp(wanted, name.text) != 0)
                    continue;
                const uint32_t absent =
                    is_shared ? folder->absent : ~devices_with(folder, node, index, name.text);
                if (!is_shared && ~absent & ((1U << at->device) - 1))
                    continue;
                *child = *folder;
                child->node = node;
                child->device = is_shared ? child->device : ar_preload_device(at->device);
                child->absent = absent;
                child->index = node->list ? index : node->index ?: child->index;
                child->route += (at->node + 1) * child->routes;
                child->routes *= count + 1;
                return append_name(child->path, name.text, strlen(name.text));
            }
        }
    }
    return false;
}

bool ar_vfs_next(const struct ar_vfs_entry *folder, struct ar_vfs_cursor *cursor,
                 struct ar_vfs_entry *child)
{
    return find_child(folder, cursor, NULL, child);
}

bool ar_vfs_step(struct ar_vfs_entry *entry, const char *name, size_t length)
{
    struct ar_vfs_name wanted;

    if (entry->node && length < sizeof(wanted.text)) {
        *(char *)mempcpy(wanted.text, name, length) = '\0';
        if (find_child(entry, &(struct ar_vfs_cursor){0}, wanted.text, entry))
            return true;
    }
    entry->node = NULL;
    return append_name(entry->path, name, length);
}

static const struct ar_vfs_entry root = {.node = &ar_sysfs_root, .routes = 1, .path = "/"};

void ar_vfs_walk(struct ar_vfs_entry *entry)
{
    struct ar_vfs_entry place = root;

    for (const char *name = entry->path; *(name += strspn(name, "/")); name += strcspn(name, "/"))
        ar_vfs_step(&place, name, strcspn(name, "/"));
    *entry = place;
}

uint64_t ar_vfs_id(const struct ar_vfs_entry *entry)
{
    return ID_TAG << ID_TAG_SHIFT | entry->route << ID_ROUTE_SHIFT |
           entry->index << ID_INDEX_SHIFT | (entry->device ? entry->device->config.index : 0);
}

bool ar_vfs_is_id(uint64_t number)
{
    return number >> ID_TAG_SHIFT == ID_TAG;
}

bool ar_vfs_find_id(uint64_t id, struct ar_vfs_entry *entry)
{
    uint64_t route = (id ^ ID_TAG << ID_TAG_SHIFT) >> ID_ROUTE_SHIFT;
    struct ar_vfs_name name;

    for (*entry = root; route && entry->node;) {
        const struct ar_vfs_node *node = NULL;
        const uint32_t choices = find_node(entry->node, UINT32_MAX, &node) + 1;

        find_node(entry->node, (uint32_t)(route % choices) - 1, &node);
        if (!node || !get_name(entry, node, id % (1 << ID_INDEX_SHIFT),
                               node->list ? (uint8_t)(id >> ID_INDEX_SHIFT) : 0, &name))
            return false;
        ar_vfs_step(entry, name.text, strlen(name.text));
        route /= choices;
    }
    return entry->node;
}

/* Up to the last folder that holds both the link and its target, and down from there. */
void ar_vfs_read_link(const struct ar_vfs_entry *entry, char out[AR_VFS_PATH_MAX])
{
    char target[AR_VFS_PATH_MAX / 2];
    char *end = out;
    size_t common = 0;

    ar_sysfs_expand(entry->node->link, entry->device, entry->path, target, sizeof(target));
    for (size_t i = 0; target[i] && target[i] == entry->path[i]; i++)
        common = target[i] == '/' ? i + 1 : common;
    for (const char *up = entry->path + common; (up = strchr(up, '/')); up++)
        if (end + strlen("../") < out + sizeof(target))
            end = stpcpy(end, "../");
    memccpy(end, target + common, '\0', sizeof(target));
}

int ar_vfs_show(const struct ar_vfs_entry *entry, struct ar_vfs_text *out)
{
    const struct ar_vfs_node *node = entry->node;

    memset(out, 0, sizeof(*out));
    if (node->text)
        ar_sysfs_expand(node->text, entry->device, entry->path, out->text, sizeof(out->text));
    const int error = node->show ? AR_UNCANCELLED(node->show(entry, out)) : 0;
    out->length = node->binary_size ?: strlen(out->text);
    if (!node->binary_size)
        out->text[out->length++] = '\n';
    return error;
}

void ar_vfs_status(const struct ar_vfs_entry *entry, struct stat *status)
{
    const struct ar_vfs_node *node = entry->node;
    /* Never changes, or tar and cp would say that the file did while they read it. */
    static _Atomic time_t first_asked;

    if (!first_asked)
        first_asked = ar_to_timespec(ar_clock_ns(CLOCK_REALTIME)).tv_sec;
    *status = (struct stat){
        .st_dev = makedev(0, 0xfffff), /* the last anonymous device number, so no mount has it */
        .st_ino = ar_vfs_id(entry) ^ ID_TAG << ID_TAG_SHIFT,
        .st_mode = S_IFREG | 0444,
        .st_nlink = 1,
        .st_blksize = 4096,
        .st_atime = first_asked,
        .st_mtime = first_asked,
        .st_ctime = first_asked,
    };
    if (node->children) {
        status->st_mode = S_IFDIR | 0555;
    } else if (node->link) {
        status->st_mode = S_IFLNK | 0777;
    } else if (node->open) {
        status->st_mode = S_IFCHR | 0666;
        status->st_rdev = node->device_number(entry);
    } else {
        status->st_size = node->binary_size ?: 4096; /* as sysfs says of every text */
        /* With no blocks, cp would look for holes, and fill the rest with zeros. */
        status->st_blocks = 8;
    }
}
