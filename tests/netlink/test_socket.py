"""A NETLINK_RDMA socket as programs use it. The script runs itself under anyrdma."""

import ctypes
import errno
import os
import select
import socket
import struct
import subprocess
import sys
import time

import hosts
import nldev
from harness import ANYRDMA
from nldev import ACK, DEV_INDEX, DONE, DUMP, ERROR, GET, MULTI, REQUEST, attribute, message

SOL_NETLINK, ADD_MEMBERSHIP, CAP_ACK = 270, 1, 10
LIST = message(GET, REQUEST | ACK | DUMP)
FIRST = attribute(DEV_INDEX, 0x7fff)


def descriptors():
    return len(os.listdir("/proc/self/fd"))


class Socket(nldev.TestCase):
    def open(self):
        opened = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW | socket.SOCK_NONBLOCK,
                               nldev.NETLINK_RDMA)
        self.addCleanup(opened.close)
        return opened

    def check_list(self, data, port=os.getpid()):
        *devices, done = nldev.messages(data)
        self.assertEqual([(*header, nldev.attributes(payload)[nldev.DEV_NAME])
                          for *header, payload in devices],
                         [(GET, MULTI, 7, port, name) for name in (b"anyrdma0\0", b"anyrdma1\0")])
        self.assertEqual(done, (DONE, MULTI, 7, port, bytes(4)))

    def fails(self, code, call, *arguments):
        with self.assertRaises(OSError) as caught:
            call(*arguments)
        self.assertEqual(caught.exception.errno, code)

    def test_every_way_to_send_and_receive(self):
        link = self.open()
        kernel = (0, 0)
        for send in (link.send, lambda data: link.sendto(data, kernel),
                     lambda data: link.sendmsg([data[:5], b"", data[5:]]),
                     lambda data: link.sendmsg([data], [], 0, kernel),
                     lambda data: os.write(link.fileno(), data),
                     lambda data: os.writev(link.fileno(), [data[:5], data[5:]])):
            self.assertEqual(select.select([link], [link], [], 0)[:2], ([], [link]))
            self.assertEqual(send(LIST), len(LIST))
            self.assertTrue(select.select([link], [], [], 0)[0])
            size = link.recv_into(bytearray(1), 1, socket.MSG_PEEK | socket.MSG_TRUNC)
            self.assertEqual(link.recvfrom(size, socket.MSG_PEEK)[1], kernel)
            self.assertEqual(link.recvmsg(1, 0, socket.MSG_PEEK)[2:], (socket.MSG_TRUNC, kernel))
            self.check_list(os.read(link.fileno(), size))
            self.fails(errno.EAGAIN, link.recv, 1)

    def test_addresses(self):
        link = self.open()
        self.assertEqual(link.getsockname(), (0, 0))
        link.bind((1234, 0))
        link.connect((0, 0))
        self.assertEqual(link.getsockname(), (1234, 0))
        self.fails(errno.EINVAL, link.bind, (1235, 0))
        self.fails(errno.EPERM, link.sendto, LIST, (99, 0))
        self.fails(errno.EOPNOTSUPP, link.bind, (1234, 8))
        self.fails(errno.EOPNOTSUPP, link.setsockopt, SOL_NETLINK, ADD_MEMBERSHIP, 4)
        self.fails(errno.ENOPROTOOPT, link.setsockopt, SOL_NETLINK, 999, 1)
        link.send(LIST)
        self.check_list(link.recv(4096), 1234)

    def test_acknowledgements_and_errors(self):
        link = self.open()
        link.send(message(GET, REQUEST, FIRST, 1) + message(GET, REQUEST | ACK, FIRST, 2) +
                  message(GET, 0, FIRST, 3) + message(1, REQUEST | ACK, b"", 4))
        self.assertEqual([next(nldev.messages(link.recv(4096)))[:3] for _ in range(4)],
                         [(GET, 0, 1), (GET, 0, 2), (ERROR, 0x100, 2), (ERROR, 0x100, 4)])
        port, other_port = (attribute(nldev.PORT_INDEX, number) for number in (1, 2))
        for kind, payload, code in (
                (GET, b"", errno.EINVAL), (GET, attribute(DEV_INDEX, 5), errno.EINVAL),
                (GET, attribute(DEV_INDEX, b"\xff\x7f"), errno.EINVAL),
                (GET, b"\xff\xff\1\0\xff\x7f\0\0", errno.EINVAL), (GET, bytes(8), errno.EINVAL),
                (nldev.PORT_GET, FIRST + other_port, errno.EINVAL), (99, FIRST, errno.EINVAL),
                (nldev.QP_GET, FIRST + port + attribute(21, 1), errno.ENOENT),
                (nldev.GET_CHARDEV, FIRST, errno.EOPNOTSUPP)):
            request = message(kind, REQUEST, payload)
            for is_capped in (0, 1):
                link.setsockopt(SOL_NETLINK, CAP_ACK, is_capped)
                link.send(request)
                [(found, *_, answer)] = nldev.messages(link.recv(4096))
                self.assertEqual((found, answer), (ERROR, struct.pack("i", -code) +
                                                   (request[:16] if is_capped else request)))
        for garbage in (b"abc", LIST[:-1], b"\xff" * 40, bytes(40)):
            self.assertEqual(link.send(garbage), len(garbage))
        self.fails(errno.EAGAIN, link.recv, 1)

    def test_copies_and_children(self):
        before = descriptors()
        link = self.open()
        subprocess.run("true", check=True)
        with link.dup() as copy:
            link.close()
            if not (child := os.fork()):
                os._exit(copy.send(LIST) != len(LIST))
            self.assertEqual(os.waitpid(child, 0)[1], 0)
            self.check_list(copy.recv(4096), child)
        self.assertEqual(descriptors(), before)

    def test_a_long_dump_that_is_not_read_leaves_nothing(self):
        self.hold(6000)
        before = descriptors()
        with self.open() as link:
            link.send(message(nldev.QP_GET, REQUEST | DUMP, FIRST))
            self.assertLessEqual(len(link.recv(65536)), 4096)
        while descriptors() > before or len(os.listdir("/proc/self/task")) > 1:
            time.sleep(0.01)

    def test_other_sockets_are_untouched(self):
        self.open()
        one, other = socket.socketpair(socket.AF_UNIX, socket.SOCK_DGRAM)
        with one, other:
            one.send(LIST)
            self.assertEqual(other.recvfrom(99), (LIST, None))
            one.shutdown(socket.SHUT_WR)
            self.fails(errno.EPIPE, one.send, LIST)
            self.fails(errno.EPIPE, os.write, one.fileno(), LIST)

    def test_libnl(self):
        libnl = ctypes.CDLL("libnl-3.so.200")
        libnl.nl_socket_alloc.restype = ctypes.c_void_p
        link = ctypes.c_void_p(libnl.nl_socket_alloc())
        seen = []
        take = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)(
            lambda *_: seen.append(True) or 0)
        self.assertEqual(libnl.nl_connect(link, nldev.NETLINK_RDMA), 0)
        libnl.nl_socket_modify_cb(link, 0, 3, take, None)  # NL_CB_VALID, NL_CB_CUSTOM
        self.assertGreater(libnl.nl_send_simple(link, GET, DUMP, None, 0), 0)
        self.assertEqual((libnl.nl_recvmsgs_default(link), len(seen)), (0, 2))


if __name__ == "__main__":
    if hosts.enter_private_network() and "ANYRDMA_DEVICES" not in os.environ:
        os.execve(ANYRDMA, [ANYRDMA, "run", "--devices", "2", "--", *sys.orig_argv],
                  {**os.environ, "LD_PRELOAD": str(nldev.MOCKED["LD_PRELOAD"])})
    nldev.main()
