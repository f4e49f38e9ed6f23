#include "core/device/numbers.h"

#include "core/host/bus.h"

/* Under the lock. Claims another block when these are nearly used up. False if they are full. */
static bool make_room(struct ar_device *device)
{
    struct ar_blocks *blocks = &device->directory->blocks;
    uint32_t room = 0;

    for (uint32_t i = 0; i < AR_DEVICE_BLOCKS; i++)
        room += blocks->at[i] ? AR_BLOCK_NUMBERS : 0;
    if (device->number_count == room - room / 8 || device->number_count == room)
        room += ar_bus_add_block(device->bus, blocks) ? AR_BLOCK_NUMBERS : 0;
    return device->number_count < room;
}

/* Numbers follow a random cycle through the blocks, so that one is reused as late as possible. */
uint32_t ar_number_reserve(struct ar_device *device, void *owner)
{
    uint32_t number = 0;

    pthread_mutex_lock(&device->lock);
    for (const bool has_room = make_room(device); has_room && !number;) {
        const uint32_t slot = ar_number_slot(device->number_cursor += device->number_stride);
        const uint32_t block = device->directory->blocks.at[slot / AR_BLOCK_NUMBERS];

        if (block && !device->number_owners[slot]) {
            device->number_owners[slot] = owner;
            device->number_count++;
            number = block << AR_BLOCK_BITS | slot;
        }
    }
    pthread_mutex_unlock(&device->lock);
    return number;
}

bool ar_number_claim(struct ar_device *device, uint32_t number, void *owner)
{
    void **place = &device->number_owners[ar_number_slot(number)];

    pthread_mutex_lock(&device->lock);
    const bool is_free = !*place;
    if (is_free)
        *place = owner;
    device->number_count += is_free;
    pthread_mutex_unlock(&device->lock);
    return is_free;
}

void ar_number_release(struct ar_device *device, uint32_t number)
{
    struct ar_number_record *record = ar_own_record(device, number);

    record->qp_access = 0;
    record->has_channel = false;
    record->number = 0;
    record->engine_id = 0;
    pthread_mutex_lock(&device->lock);
    device->number_owners[ar_number_slot(number)] = NULL;
    device->number_count--;
    pthread_mutex_unlock(&device->lock);
}
