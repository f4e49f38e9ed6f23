/* Handles the notes of relay.h on the progress thread, which owns the shadow QPs. */
#pragma once

#include "link/roce/state.h"

void ar_relay_service_start(struct ar_roce_link *link);
