/* The carrier that is the session's pair of rings. */
#pragma once

#include "proxy/client/session.h"

/* The session is open. Returns 0 or an explained errno value. */
int ar_proxy_carrier_open(struct ar_proxy_session *session, struct ar_carrier **carrier);
