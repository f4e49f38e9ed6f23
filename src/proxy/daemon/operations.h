/*
 * The operations thread: it accepts connections, answers requests and follows the host's addresses.
 */
#pragma once

#include "proxy/daemon/daemon.h"

void ar_proxy_operate(struct ar_proxy_daemon *daemon);
