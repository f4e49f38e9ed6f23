#include "probe/device_list.h"

#include <stdlib.h>

#include "core/host/fabric.h"
#include "probe/profile/drivers.h"
#include "probe/profile/profile.h"

#define DIGITS "0123456789"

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
    memcpy(ties->at[ties->count].name, name, strlen(name) + 1);
    memcpy(ties->at[ties->count++].interface, interface, strlen(interface) + 1);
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
        if (!ar_is_name(name.text))
            return refuse(list, "invalid name '%.80s' in --device; expected " AR_NAME_RULE,
                          name.text);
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

static void shorten_gid_table(struct ar_identity *identity, const struct ar_profile *profile)
{
    if (ar_profile_has_link(profile, identity->is_infiniband))
        identity->gid_table_length =
            (uint32_t)ar_min(identity->gid_table_length, profile->gid_tbl_len);
}

/* Takes the identities of --imitate, and the one limit that is part of an identity. */
static bool take_profiles(const struct ar_options *options, struct ar_device_list *list)
{
    const struct ar_profiles *common = ar_profiles_in_force(AR_USE_LIMITS);
    const struct ar_profiles *imitated = ar_profiles_in_force(AR_USE_IMITATION);

    for (enum ar_profile_use use = 0; use < AR_USE_COUNT; use++)
        if (*ar_profiles_in_force(use)->problem)
            return refuse(list, "%s '%.200s': %s", ar_profile_option(use), ar_profile_source(use),
                          ar_profiles_in_force(use)->problem);
    list->count = imitated->count ?: list->count;
    for (uint32_t i = 0; i < list->count; i++) {
        struct ar_identity *identity = &list->at[i].identity;

        if (imitated->count)
            *identity = ar_profile_identity(&imitated->at[i]);
        if (options->is_link_layer_given)
            identity->is_infiniband = options->link_layer == AR_LINK_LAYER_IB;
        if (imitated->count)
            shorten_gid_table(identity, &imitated->at[i]);
        for (uint32_t each = 0; each < common->count; each++)
            shorten_gid_table(identity, &common->at[each]);
    }
    return true;
}

static bool tie_to_rails(struct ar_device_list *list)
{
    for (uint32_t rail = 0; rail < list->count; rail++) {
        struct ar_listed_device *device = &list->at[rail];
        char interface[IF_NAMESIZE];

        snprintf(interface, sizeof(interface), "eth%u", rail);
        if (*device->interface && strcmp(device->interface, interface) != 0)
            return refuse(list, "in a cluster %s has the interface %s, and cannot have %s",
                          device->identity.name, interface, device->interface);
        memcpy(device->interface, interface, sizeof(interface));
    }
    return true;
}

static bool fill(const struct ar_options *options, struct ar_device_list *list)
{
    const bool is_in_cluster = options->fabric && strcmp(options->fabric, AR_CLUSTER_FOLDER) == 0;
    struct ties ties = {0};

    if (!take_profiles(options, list) || !read_devices(list, &ties, options->device) ||
        !read_interfaces(list, &ties, is_in_cluster ? NULL : options->net))
        return false;
    if (options->devices && ties.count > options->devices)
        return refuse(list, "--device and --net name %u devices, but --devices is %u", ties.count,
                      (uint32_t)options->devices);

    const uint32_t wanted = (uint32_t)options->devices ?: ar_max(list->count, ties.count);
    while (list->count < wanted)
        add_sibling(list);
    list->count = wanted;
    if (options->proxy && options->fabric)
        return refuse(list, "--proxy cannot be used in a fabric or a cluster");
    if (options->proxy && wanted > 1)
        return refuse(list, "--proxy serves one device, not %u; add --devices 1", wanted);
    place_ties(list, &ties);
    return !is_in_cluster || tie_to_rails(list);
}

bool ar_device_list_make(const struct ar_options *options, struct ar_device_list *list)
{
    *list = (struct ar_device_list){.count = 1, .at[0].identity = ar_own_identity()};
    if (fill(options, list))
        return true;
    list->count = 1;
    return false;
}
