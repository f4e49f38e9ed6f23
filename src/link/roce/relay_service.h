/* What the progress thread does with the notes of relay.h: it keeps the shadow QPs, and answers
 * them. */
#pragma once

#include "link/roce/state.h"

void ar_relay_service_start(struct ar_roce_link *link);
