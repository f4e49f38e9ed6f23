/* Carries the RoCE link's packets to and from the proxy, in the session's two packet rings. */
#pragma once

#include "proxy/client/session.h"

/* Needs an open session. Returns 0 or an explained errno value. */
int ar_proxy_carrier_open(struct ar_proxy_session *session, struct ar_carrier **carrier);
