"""Wireshark reads what --capture writes."""

from collections import Counter

import hosts
import probing
from probing import LINKS, faults

SEND_ONLY, WRITE_FIRST, WRITE_MIDDLE, WRITE_LAST, WRITE_ONLY = 4, 6, 7, 8, 10
READ, RESPONSE_FIRST, RESPONSE_MIDDLE, RESPONSE_LAST, RESPONSE_ONLY = 12, 13, 14, 15, 16
ACK, ATOMIC_ACK, FETCH_ADD = 17, 18, 20


class Capture(probing.TestCase):
    def read(self, path, *fields):
        self.need("tshark")
        words = [word for field in fields for word in ("-e", field)]
        found = self.call("tshark", "-n", "-r", path, "-T", "fields", *words).stdout
        return [line.split("\t") for line in found.splitlines()]

    def test_rping(self):
        for link in LINKS:
            path = self.folder() / "rping.pcap"
            options = [*link, "--capture", path]
            hosts.finish_pair(*self.start_rping(options, options, "-C", 3))
            packets = self.read(path, "infiniband.bth.opcode", "infiniband.bth.psn",
                                "_ws.col.Info", "udp.payload")
            self.assertRegex(" ".join(packet[2] for packet in packets),
                             "ConnectRequest.*ConnectReply.*ReadyToUse.*DisconnectRequest")
            distinct = Counter(int(opcode) for opcode, _ in {tuple(packet[:2]) for packet in packets})
            self.assertEqual([distinct[opcode] for opcode in (SEND_ONLY, READ, RESPONSE_ONLY, WRITE_ONLY)],
                             [12, 3, 3, 3])
            for opcode, *_, payload in packets:
                if int(opcode) in (RESPONSE_ONLY, WRITE_ONLY):
                    self.assertIn(b"rdma-ping-", bytes.fromhex(payload))

    def test_long_messages_a_refusal_and_a_crash(self):
        path = self.folder() / "crash.pcap"
        self.script(["--capture", path, *faults("write:nth=2:status=REM_ACCESS_ERR")],
                    "writes", "reads", "atomics", "writes", "crash", status=-9)
        packets = self.read(path, "infiniband.bth.opcode", "infiniband.bth.psn",
                            "infiniband.aeth.syndrome")
        self.assertEqual([(int(opcode), int(psn)) for opcode, psn, _ in packets], [
            (WRITE_FIRST, 5), (WRITE_MIDDLE, 6), (WRITE_LAST, 7), (ACK, 7),
            (READ, 8), (RESPONSE_FIRST, 8), (RESPONSE_MIDDLE, 9), (RESPONSE_LAST, 10),
            (FETCH_ADD, 11), (ATOMIC_ACK, 11),
            (WRITE_FIRST, 12), (WRITE_MIDDLE, 13), (WRITE_LAST, 14), (ACK, 12)])
        self.assertEqual(int(packets[-1][2]), 0x62)

    def test_another_file_is_left_alone(self):
        path = self.folder() / "notes"
        path.write_text("precious")
        self.assertIn("something other", self.run_with(["--capture", path], "true", status=2).stderr)
        self.assertEqual(path.read_text(), "precious")


if __name__ == "__main__":
    probing.main()
