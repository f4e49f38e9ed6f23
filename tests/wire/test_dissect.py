"""Other people's decoders read our packets: Wireshark's the headers, and Scapy's the ICRC."""

import socket
import struct
from collections import defaultdict, deque, namedtuple

import hosts
import wired

SERVICES = {"rc": 0x00, "uc": 0x20, "ud": 0x60, "xrc": 0xa0}
CNP = 0x81
EXPECTED = {
    *range(0x15), 0x17, 0x1d,  # RC
    *(SERVICES["uc"] + operation for operation in range(0x0c)),
    SERVICES["ud"] + 4, SERVICES["ud"] + 5,
    *(SERVICES["xrc"] + operation for operation in (0x04, 0x0c, 0x11, 0x12, 0x14)),
    CNP,
}
CASES = (*(f"transfer/{kind}_{verb}*" for kind in ("rc", "uc") for verb in ("send", "write")),
         "transfer/rc_read", "transfer/ud_*", "atomics/fetch_and_add_wraps", "atomics/compare*",
         "atomics/atomic_write_needs*", "windows/send_with_invalidate*",
         "errors/wrong_rkey", "errors/rnr_retries_run_out", "datagrams/header*",
         "xrc/one_qp_feeds_several_srqs")
ETH_P_ALL, PACKET_IGNORE_OUTGOING, SOL_PACKET = 3, 23, 263
CONNECTION_MESSAGES = {0x10, 0x13, 0x14, 0x15}  # request, reply, ready, disconnect
KEPT_OF_A_KIND = 12
Kind = namedtuple("Kind", "opcode syndrome management ipv4")


def kind_of(frame):
    udp = {b"\x08\x00": 34, b"\x86\xdd": 54}.get(frame[12:14])
    if not udp or frame[udp + 2:udp + 4] != (4791).to_bytes(2, "big"):
        return None
    packet = frame[udp + 8:]
    return Kind(packet[0], packet[12] if packet[0] & 0x1f == 0x11 else None,
                packet[37] if packet[5:8] == b"\0\0\1" else None, udp == 34)


class Dissect(wired.TestCase):
    options = ("--link", "wire")

    def capture(self):
        """Some packets of each opcode, syndrome and IP version, from the Ethernet header on."""
        hosts.LOOPBACK.call("ip", "link", "set", "lo", "gso_max_segs", 1)
        self.filter_input(hosts.LOOPBACK, "ip ecn ect0 numgen inc mod 50 == 0 ip ecn set ce")
        tap = self.enter(socket.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(ETH_P_ALL)))
        tap.setsockopt(SOL_PACKET, PACKET_IGNORE_OUTGOING, 1)
        tap.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 24)
        tap.settimeout(0.05)
        kinds = defaultdict(lambda: deque(maxlen=KEPT_OF_A_KIND))

        def watch(*programs):
            """Packets that come faster than this reads are missed, but each kind comes often."""
            while True:
                ended = all(program.status is not None for program in programs)
                try:
                    frame = tap.recv(8192)
                except socket.timeout:
                    if ended:
                        return [program.finish() for program in programs]
                    continue
                if kind := kind_of(frame):
                    kinds[kind].append(frame)

        tests = self.install("tests/verbs-test")
        for case in CASES:
            watch(self.start([tests, case], env={"VERBS_TEST_WAY": "wire"}))
        rping = ["rping", "-a", "127.0.0.1", "-C", 1, "-p", port := hosts.free_port()]
        watch(self.serve([*rping, "-s"], port, rdma_cm=True), self.start([*rping, "-c"]))
        return kinds

    def test_wireshark_and_scapy_agree(self):
        self.need("tshark")
        try:
            from scapy.contrib.roce import BTH
            from scapy.layers.l2 import Ether
        except ImportError:
            self.skipTest("Scapy is not installed")
        kinds = self.capture()
        self.assertEqual(EXPECTED - {kind.opcode for kind in kinds}, set())
        self.assertLessEqual({0x1f, 0x62}, {kind.syndrome for kind in kinds})
        self.assertLessEqual(CONNECTION_MESSAGES, {kind.management for kind in kinds})
        frames = [frame for some in kinds.values() for frame in some]

        # Scapy knows the ICRC over IPv4 only.
        checked = [Ether(frame) for frame in frames if kind_of(frame).ipv4]
        self.assertTrue(any(packet["IP"].id for packet in checked))
        for packet in checked:
            self.assertEqual(packet[BTH].compute_icrc(b""), bytes(packet)[-4:], repr(packet))

        path = self.home / "all.pcap"
        path.write_bytes(struct.pack("=IHHiIII", 0xa1b2c3d4, 2, 4, 0, 0, 65535, 1) + b"".join(
            struct.pack("=IIII", 0, 0, len(frame), len(frame)) + frame for frame in frames))
        # Wireshark guesses that some payloads, which are random, belong to NFS.
        lines = self.call("tshark", "-n", "-r", path, "--disable-protocol", "rpcordma",
                          "-T", "fields", "-e", "infiniband.bth.opcode", "-e", "_ws.malformed",
                          env={"HOME": self.home}).stdout.splitlines()
        opcodes = [kind_of(frame).opcode for frame in frames]
        self.assertEqual([line.strip() for line in lines], [str(opcode) for opcode in opcodes])
        print(f"{len(frames)} packets of {len(set(opcodes))} opcodes")


if __name__ == "__main__":
    wired.main()
