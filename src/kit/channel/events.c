/* Hands a group's events to the program, so that channels and requests take turns. */
#include "kit/channel/socket.h"
#include "kit/channel/wait.h"

int anyrdma_group_next_event(struct anyrdma_group *group, int timeout_ms,
                             struct anyrdma_group_event *event, size_t event_size)
{
    struct anyrdma_group_event found = {0};

    /* Whatever had no room in it would be lost. */
    if (event_size < offsetof(struct anyrdma_group_event, events) + sizeof(found.events))
        return ar_fail(EINVAL, "event_size is %zu: set it to the size of the struct", event_size);

    const int status = ar_group_await(group, timeout_ms);
    const uint32_t events = status > 0 ? ar_group_find_ready(group) : 0;

    if (status > 0 && group->first_request && !(events && group->request_had_turn)) {
        found.request = ar_group_take_request(group);
    } else if (events) {
        found.channel = ar_list_first(&group->ready, struct anyrdma_channel, ready_node);
        found.events = events;
        ar_list_remove(&found.channel->ready_node);
        ar_channel_mark_ready(found.channel);
    }
    group->request_had_turn = found.request != NULL;
    if (ar_likely(event_size == sizeof(found)))
        *event = found;
    else
        ar_struct_export(event, event_size, &found, sizeof(found));
    return status < 0 ? status : 0;
}

int anyrdma_channel_watch(struct anyrdma_channel *channel, uint32_t events)
{
    if (channel->group->lone)
        return ar_fail(EINVAL, "the channel is in no group");
    if (ar_check_flags(events, AR_CHANNEL_EVENTS | ANYRDMA_CHANNEL_ENDED))
        return -EOPNOTSUPP;
    channel->watched = events & AR_CHANNEL_EVENTS;
    ar_channel_mark_ready(channel);
    return 0;
}

int anyrdma_group_fd(const struct anyrdma_group *group)
{
    return anyrdma_scm_fd(group->scm);
}

int anyrdma_channel_fd(const struct anyrdma_channel *channel)
{
    return anyrdma_scm_fd(channel->group->scm);
}
