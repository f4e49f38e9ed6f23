"""Usage: ci_limits.py COMMAND...

Runs a command as CI would: as an ordinary user, with 1,024 descriptors."""

import os
import resource
import subprocess
import sys

DESCRIPTORS = 1024
NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", "--pdeathsig=keep"]


def suits_nobody() -> bool:
    """It must be able to read the tests and the build, and to make a network of its own."""
    trial = [*NOBODY, "unshare", "--user", "--net", "ls", *filter(os.path.isfile, sys.argv)]
    return subprocess.run(trial, capture_output=True, check=False).returncode == 0


limit = min(DESCRIPTORS, resource.getrlimit(resource.RLIMIT_NOFILE)[1])
resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit))
command = sys.argv[1:]
if os.getuid() == 0 and suits_nobody():
    command = [*NOBODY, *command]
elif os.getuid() == 0:
    print("running as root, since the user nobody cannot run the tests from here", flush=True)
os.execvp(command[0], command)
