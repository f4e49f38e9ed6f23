#include "core/device/numbers.h"

/* Numbers follow a random cycle through the block, so that one is reused as late as possible. */
uint32_t ar_number_reserve(struct ar_device *device, void *owner)
{
    uint32_t number = 0;

    pthread_mutex_lock(&device->lock);
    for (uint32_t tries = 0; tries < AR_BLOCK_NUMBERS && !number; tries++) {
        device->number_cursor = ar_number_slot(device->number_cursor + device->number_stride);
        if (!device->number_owners[device->number_cursor]) {
            device->number_owners[device->number_cursor] = owner;
            number = device->block << AR_BLOCK_BITS | device->number_cursor;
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
    pthread_mutex_unlock(&device->lock);
}
