"""The messages of NETLINK_RDMA, and what its tests share."""

import struct
import sys

import harness
import hosts
from harness import ANYRDMA, BUILD

PROGRAMS = BUILD / "tests/netlink"
MOCKED = {"LD_PRELOAD": PROGRAMS / "libmock_kernel.so"}

NETLINK_RDMA = 20
ERROR, DONE = 2, 3
REQUEST, MULTI, ACK, DUMP = 1, 2, 4, 0x300
GET, SET, NEWLINK, _, PORT_GET, SYS_GET = range(5 * 1024 + 1, 5 * 1024 + 7)
QP_GET, GET_CHARDEV = 5 * 1024 + 10, 5 * 1024 + 15
DEV_INDEX, DEV_NAME, PORT_INDEX, PORT_STATE, NETNS_MODE = 1, 2, 3, 12, 66


def attribute(kind, value):
    if not isinstance(value, bytes):
        value = struct.pack("I", value) if isinstance(value, int) else value.encode() + b"\0"
    return struct.pack("HH", 4 + len(value), kind) + value + bytes(-len(value) % 4)


def message(kind, flags, payload=b"", sequence=7):
    return struct.pack("IHHII", 16 + len(payload), kind, flags, sequence, 0) + payload


def messages(data):
    """The type, flags, sequence number, port and payload of each."""
    while data:
        length, *header = struct.unpack_from("IHHII", data)
        yield *header, data[16:length]
        data = data[length + -length % 4:]


def attributes(data):
    found = {}
    while data:
        length, kind = struct.unpack_from("HH", data)
        found[kind] = data[4:length]
        data = data[length + -length % 4:]
    return found


class TestCase(harness.TestCase):
    def start(self, options, *command):
        process = hosts.Process([ANYRDMA, "run", *options, "--", *command], harness.environment())
        self.addCleanup(process.stop)
        return process

    def hold(self, qps, device=0, options=()):
        """A process, and the numbers of its UD QP and of its RC QPs."""
        holder = self.start(options, PROGRAMS / "holder", device, qps)
        holder.wait_until(lambda: "ready" in holder.output)
        return holder, [int(word) for word in holder.output.split()[:-1]]


def main():
    """Each test is alone with its own processes."""
    if not hosts.enter_private_network():
        print("this user may not create namespaces")
        sys.exit(77)
    harness.main()
