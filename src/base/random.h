/* Unpredictable numbers, for keys, QP numbers and starting PSNs. */
#pragma once

#include <stdint.h>

uint64_t ar_random(void);
