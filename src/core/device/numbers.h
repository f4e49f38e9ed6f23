/* The numbers of a device's QPs and XRC SRQs. */
#pragma once

#include "core/device/device.h"

/* Returns a number that stays invisible until it is published, or 0 if all are taken. */
uint32_t ar_number_reserve(struct ar_device *device, void *owner);
/* The same for one number of the device's block. False if it is taken. */
bool ar_number_claim(struct ar_device *device, uint32_t number, void *owner);
void ar_number_release(struct ar_device *device, uint32_t number);

static inline struct ar_number_record *ar_own_record(const struct ar_device *device,
                                                     uint32_t number)
{
    return &device->directory->numbers[ar_number_slot(number)];
}
