"""Usage: through_proxy.py COMMAND...

Runs a suite of cases with no network, and with a new proxy named in its environment."""

import os
import signal
import subprocess
import sys

import harness
from hosts import enter_private_network, two_hosts
from proxies import NO_NETWORK, Proxy

if not enter_private_network():
    print("this user may not make a network namespace")
    sys.exit(77)
signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
with two_hosts(9000) as (near, _):
    with Proxy(harness.ANYRDMA, "--max-ports", 65536) as proxy:
        os.environ.update(ANYRDMA_PROXY=str(proxy.socket), VERBS_TEST_PROXY_PID=str(proxy.pid),
                          VERBS_TEST_WAY="wire", VERBS_TEST_ADDRESS=near.address)
        status = subprocess.call([*NO_NETWORK, *sys.argv[1:]])
        served = proxy.report()["admitted_clients"]
if proxy.status or not served:
    raise proxy.error(f"served {served} clients, and ended with status {proxy.status}")
sys.exit(status)
