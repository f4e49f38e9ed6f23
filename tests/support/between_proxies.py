"""Usage: between_proxies.py COMMAND...

Runs a suite of cases with no network. Initiators use one proxy and targets another, and the two
are joined by anyrdma0 as their adapter."""

import os
import signal
import subprocess
import sys

from harness import ANYRDMA
from hosts import enter_private_network, neighbouring_hosts
from proxies import NO_NETWORK, AdapterProxy

if not enter_private_network():
    print("this user may not make a network namespace")
    sys.exit(77)
signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
with neighbouring_hosts(2) as (one, other):
    with AdapterProxy(ANYRDMA, one) as near, AdapterProxy(ANYRDMA, other) as far:
        # The library reads its options once, before the cases fork. So the folder picks the proxy.
        os.environ.update(ANYRDMA_PROXY=f"/proc/self/cwd/{near.socket.name}", VERBS_TEST_WAY="wire",
                          VERBS_TEST_TARGET_FOLDER=str(far.socket.parent))
        status = subprocess.call([*NO_NETWORK, *sys.argv[1:]], cwd=near.socket.parent)
        carried = [proxy.report()["adapter"]["counters"]["sent_bytes"] for proxy in (near, far)]
for proxy, sent in zip((near, far), carried):
    if proxy.status or not sent:
        raise proxy.error(f"sent {sent} bytes, and ended with status {proxy.status}")
sys.exit(status)
