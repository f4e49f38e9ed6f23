/*
 * The path of an RC or UC QP that is in RTS and has its ring pair: see struct ar_path. A request
 * that fits into one record goes straight into the ring, and one for mapped pages is carried out on
 * the spot. The path gives no errors: it leaves whatever else comes to the queue and request.h.
 */
#pragma once

#include "core/device/link.h"

extern const struct ar_path ar_local_path;
