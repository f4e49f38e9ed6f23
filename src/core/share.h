/* Finds a descriptor through which a peer can map a region. */
#pragma once

#include "core/adopt.h"
#include "core/keys.h"

/* For a region that was adopted, or that lies in a shared mapping of a file we can still open. */
bool ar_share_find(const struct ar_grant *region, struct ar_share *share);
