"""Runs a command in a network namespace of its own, where only the loopback interface exists."""

import os
import sys

import hosts

if not hosts.enter_private_network():
    print("this user may not create a network namespace")
    sys.exit(77)
os.execvp(sys.argv[1], sys.argv[1:])
