"""Other people's decoders read our packets: Wireshark's the headers, and Scapy's the ICRC."""

import socket
import struct

import harness
import hosts
import wired

SERVICES = {"rc": 0x00, "uc": 0x20, "ud": 0x60, "xrc": 0xa0}
CNP, ROLL_CALL = 0x81, 0xc0
EXPECTED = {
    *range(0x15), 0x16, 0x17, 0x1c, 0x1d,  # all of RC
    *(SERVICES["uc"] + operation for operation in range(0x0c)),
    SERVICES["ud"] + 4, SERVICES["ud"] + 5,
    *(SERVICES["xrc"] + operation for operation in (0x04, 0x0c, 0x11, 0x12, 0x14)),
    CNP,
}
CASES = ("transfer/*every*", "atomics/fetch_and_add_wraps", "atomics/compare*",
         "atomics/atomic_write_needs*", "windows/send_with_invalidate*", "memory/*flush*",
         "errors/wrong_rkey", "errors/rnr_retries_run_out", "datagrams/header*",
         "xrc/one_qp_feeds_several_srqs")
SO_ATTACH_FILTER, SO_RCVBUFFORCE, ETH_P_ALL, PACKET_IGNORE_OUTGOING, SOL_PACKET = 26, 33, 3, 23, 263
KEPT_OF_A_KIND = 12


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
        kinds = {}

        def watch(*programs):
            while True:
                ended = all(program.status is not None for program in programs)
                try:
                    frame = tap.recv(8192)
                except socket.timeout:
                    if ended:
                        return [program.finish() for program in programs]
                    continue
                udp = {b"\x08\x00": 34, b"\x86\xdd": 54}.get(frame[12:14], 0)
                if udp and frame[udp + 2:udp + 4] == (4791).to_bytes(2, "big"):
                    opcode = frame[udp + 8]
                    syndrome = frame[udp + 20] if opcode & 0x1f == 0x11 else None
                    management = frame[udp + 44:udp + 46] if frame[udp + 13:udp + 16] == b"\0\0\1" else None
                    kinds.setdefault((opcode, syndrome, management, udp), []).append(frame)

        watch(self.start([self.install("tests/verbs-test"), *CASES], env={"VERBS_TEST_WAY": "wire"}))
        return kinds

    def test_wireshark_and_scapy_agree(self):
        self.need("tshark")
        try:
            from scapy.contrib.roce import BTH
            from scapy.layers.l2 import Ether
        except ImportError:
            self.skipTest("Scapy is not installed")
        kinds = self.capture()
        self.assertEqual(EXPECTED - {kind[0] for kind in kinds}, set())
        self.assertLessEqual({0x1f, 0x62}, {kind[1] for kind in kinds})
        frames = [frame for some in kinds.values() for frame in some[-KEPT_OF_A_KIND:]]

        # Scapy knows the ICRC over IPv4 only.
        checked = [Ether(frame) for frame in frames if frame[12:14] == b"\x08\x00"]
        self.assertTrue(any(packet["IP"].id for packet in checked))
        for packet in checked:
            self.assertEqual(packet[BTH].compute_icrc(b""), bytes(packet)[-4:], repr(packet))

        path = self.home / "all.pcap"
        path.write_bytes(struct.pack("=IHHiIII", 0xa1b2c3d4, 2, 4, 0, 0, 65535, 1) + b"".join(
            struct.pack("=IIII", 0, 0, len(frame), len(frame)) + frame for frame in frames))
        lines = self.call("tshark", "-n", "-r", path, "-T", "fields", "-e", "infiniband.bth.opcode",
                          "-e", "_ws.malformed", env={"HOME": self.home}).stdout.splitlines()
        opcodes = [frame[42 if frame[12:14] == b"\x08\x00" else 62] for frame in frames]
        self.assertEqual([line.strip() for line in lines], [str(opcode) for opcode in opcodes])
        print(f"{len(frames)} packets of {len(set(opcodes))} opcodes")


if __name__ == "__main__":
    wired.main()
