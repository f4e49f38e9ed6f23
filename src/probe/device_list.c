#include "probe/device_list.h"

#include <stdlib.h>

#define DIGITS "0123456789"
#define NAME_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_-." DIGITS

#define refuse(list, ...) (ar_append((list)->problem, __VA_ARGS__), false)

/* What one --device or --net=IFACE says. Either part may be empty. */
struct tie {
    char name[IBV_SYSFS_NAME_MAX];
    char interface[IF_NAMESIZE];
    bool is_placed;
};

struct ties {
    uint32_t count;
    struct tie at[AR_MAX_DEVICES];
};

/* Takes the text up to one of `ends`, without the blanks around it, and moves past that. */
static struct ar_phrase take_word(const char **text, const char *ends)
{
    const char *start = *text + strspn(*text, " \t");
    size_t length = strcspn(start, ends);
    struct ar_phrase word;

    *text = start + length;
    while (length && strchr(" \t\r", start[length - 1]))
        length--;
    snprintf(word.text, sizeof(word.text), "%.*s", (int)length, start);
    return word;
}

static bool add_tie(struct ar_device_list *list, struct ties *ties, const char *name,
                    const char *interface)
{
    if (strlen(interface) >= IF_NAMESIZE || strpbrk(interface, "/ \t"))
        return refuse(list, "'%.40s' cannot be the name of an interface", interface);
    for (const struct tie *tie = ties->at; tie < ties->at + ties->count; tie++) {
        const bool shares_interface = *interface && strcmp(tie->interface, interface) == 0;

        if (shares_interface && (!*name || strcmp(tie->name, name) == 0))
            return true;
        if (*name && strcmp(tie->name, name) == 0)
            return refuse(list, "--device names %s twice", name);
        if (shares_interface)
            return refuse(list, "%s and %s cannot both have the interface %s", tie->name, name,
                          interface);
    }
    /* An interface without a name goes to a name without an interface. */
    for (struct tie *tie = ties->at; tie < ties->at + ties->count && !*name; tie++) {
        if (!*tie->interface) {
            memcpy(tie->interface, interface, strlen(interface));
            return true;
        }
    }
    if (ties->count == AR_MAX_DEVICES)
        return refuse(list, "--device and --net ask for more than %d devices", AR_MAX_DEVICES);
    strcpy(ties->at[ties->count].name, name);
    strcpy(ties->at[ties->count++].interface, interface);
    return true;
}

static bool read_devices(struct ar_device_list *list, struct ties *ties, const char *text)
{
    for (; text && *text; text += *text != '\0') {
        const struct ar_phrase name = take_word(&text, "=," AR_OPTION_SEPARATOR);
        const size_t length = strlen(name.text);
        const bool is_tied = *text == '=';

        text += is_tied;
        const struct ar_phrase interface = take_word(&text, "," AR_OPTION_SEPARATOR);
        if (!length && !is_tied)
            continue;
        if (!length || length >= IBV_SYSFS_NAME_MAX || strspn(name.text, NAME_LETTERS) < length ||
            *name.text == '.')
            return refuse(list,
                          "invalid name '%.80s' in --device; expected up to %d letters, digits, "
                          "'_', '-' and '.'",
                          name.text, IBV_SYSFS_NAME_MAX - 1);
        if (is_tied && !*interface.text)
            return refuse(list, "--device %.64s= needs an interface after the =", name.text);
        if (!add_tie(list, ties, name.text, interface.text))
            return false;
    }
    return true;
}

static bool read_interfaces(struct ar_device_list *list, struct ties *ties, const char *text)
{
    for (; text && *text; text += *text != '\0') {
        const struct ar_phrase interface = take_word(&text, "," AR_OPTION_SEPARATOR);

        if (ar_word_index(AR_ALL_INTERFACES, interface.text) == 0)
            list->has_all_interfaces = true;
        else if (*interface.text && !add_tie(list, ties, "", interface.text))
            return false;
    }
    return true;
}

static struct ar_listed_device *find_device(struct ar_device_list *list, const char *name)
{
    for (uint32_t i = 0; i < list->count; i++)
        if (strcmp(list->at[i].identity.name, name) == 0)
            return &list->at[i];
    return NULL;
}

/* Adds a device like the last, with the next free number at the end of its name. */
static void add_sibling(struct ar_device_list *list)
{
    struct ar_identity identity = list->at[list->count - 1].identity;
    size_t stem = ar_min(strlen(identity.name), sizeof(identity.name) - 4);

    while (stem && strchr(DIGITS, identity.name[stem - 1]))
        stem--;
    for (unsigned long number = strtoul(identity.name + stem, NULL, 10);
         find_device(list, identity.name);)
        snprintf(identity.name + stem, sizeof(identity.name) - stem, "%lu", ++number % 1000);
    list->at[list->count++] = (struct ar_listed_device){.identity = identity};
}

/* A tie goes to the device of its name. Each of the others takes the first device that is left. */
static void place_ties(struct ar_device_list *list, struct ties *ties)
{
    bool is_taken[AR_MAX_DEVICES] = {false};

    for (int pass = 0; pass < 2; pass++) {
        for (struct tie *tie = ties->at; tie < ties->at + ties->count; tie++) {
            struct ar_listed_device *device = pass ? list->at : find_device(list, tie->name);

            if (!device || tie->is_placed)
                continue;
            while (is_taken[device - list->at])
                device++;
            is_taken[device - list->at] = tie->is_placed = true;
            memcpy(device->interface, tie->interface, sizeof(tie->interface));
            if (*tie->name)
                memcpy(device->identity.name, tie->name, sizeof(tie->name));
        }
    }
}

static bool imitate(struct ar_device_list *list, const char *source)
{
    if (strcmp(source, "connectx-5") != 0)
        return refuse(list, "--imitate '%s': expected connectx-5", source);
    list->at[0].identity = (struct ar_identity){
        .name = "mlx5_0",
        .vendor_id = 0x02c9,
        .vendor_part_id = 4119,
        .fw_ver = "16.23.1020",
        .board_id = "MT_0000000008",
        .hca_type = "MT4119",
        .pci_vendor = 0x15b3,
        .driver = "mlx5_core",
        .active_width = list->at[0].identity.active_width,
        .active_speed = list->at[0].identity.active_speed,
        .gid_layout = AR_GIDS_V1_AND_V2,
        .gid_table_length = AR_GID_SLOTS,
    };
    return true;
}

static bool fill(const struct ar_options *options, struct ar_device_list *list)
{
    struct ties ties = {0};

    if (options->imitate && !imitate(list, options->imitate))
        return false;
    for (uint32_t i = 0; options->is_link_layer_given && i < list->count; i++)
        list->at[i].identity.is_infiniband = options->link_layer == AR_LINK_LAYER_IB;
    if (!read_devices(list, &ties, options->device) || !read_interfaces(list, &ties, options->net))
        return false;
    if (options->devices && ties.count > options->devices)
        return refuse(list, "--device and --net name %u devices, but --devices is %u", ties.count,
                      (uint32_t)options->devices);

    const uint32_t wanted = (uint32_t)options->devices ?: ar_max(list->count, ties.count);
    while (list->count < wanted)
        add_sibling(list);
    list->count = wanted;
    if (options->proxy && wanted > 1)
        return refuse(list, "--proxy serves one device, not %u; add --devices 1", wanted);
    place_ties(list, &ties);
    return true;
}

bool ar_device_list_make(const struct ar_options *options, struct ar_device_list *list)
{
    *list = (struct ar_device_list){.count = 1, .at[0].identity = ar_own_identity()};
    if (fill(options, list))
        return true;
    list->count = 1;
    return false;
}
