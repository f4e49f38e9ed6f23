"""Wireshark reads what --capture writes, whatever happens to the writers, and nobody else can."""

import fcntl
import os
import stat
import struct
from collections import Counter

import hosts
import probing
from harness import BUILD
from probing import LINKS, SCRIPT, faults

TRAFFIC = BUILD / "bin/probe_capture_traffic"
HEADER = struct.pack("=I2H4I", 0xa1b23c4d, 2, 4, 0, 0, 65535, 101)
RECORD = struct.Struct("=4I")
RELEASED = HEADER + (RECORD.pack(1700000000, 5, 100, 100) + b"E" * 100) * 3
NOBODY = 65534

SEND_ONLY, WRITE_FIRST, WRITE_MIDDLE, WRITE_LAST, WRITE_ONLY = 4, 6, 7, 8, 10
READ, RESPONSE_FIRST, RESPONSE_MIDDLE, RESPONSE_LAST, RESPONSE_ONLY = 12, 13, 14, 15, 16
ACK, ATOMIC_ACK, FETCH_ADD = 17, 18, 20


class Capture(probing.TestCase):
    def read(self, path, *fields):
        self.need("tshark")
        words = [word for field in fields for word in ("-e", field)]
        found = self.call("tshark", "-n", "-r", path, "-T", "fields", *words).stdout
        return [line.split("\t") for line in found.splitlines()]

    def packets(self, path, may_have_blanks=False):
        """The stored and the original length of each packet, in a file that must be whole."""
        data, at, found = path.read_bytes(), len(HEADER), []
        self.assertEqual(data[:at], HEADER)
        while at < len(data):
            seconds, _, stored, original = RECORD.unpack_from(data, at)
            self.assertTrue(seconds or may_have_blanks, f"a blank at {at}")
            if seconds:
                found.append((stored, original))
            at += RECORD.size + stored
        self.assertEqual(at, len(data))
        return found

    def write(self, path, count):
        """Makes writes of four packets each, which must succeed. Returns the lines of stderr."""
        done = self.run_with(["--capture", path], SCRIPT, f"writes={count}")
        self.assertEqual(done.stdout.split(), ["0"] * count)
        return done.stderr.splitlines()

    def refusal(self, *options):
        return self.run_with(options, "true", status=2).stderr

    def private_file(self, contents):
        path = self.folder() / "old.pcap"
        path.touch(0o600)
        path.write_bytes(contents)
        return path

    def need_other_users(self):
        try:
            os.chown(self.folder(), NOBODY, NOBODY)
        except OSError:
            self.skipTest("only root can act as another user")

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

    def test_an_end_beside_traffic(self):
        for how, status in (("exit", 0), ("_exit", 0), ("kill", -9)):
            for _ in range(10):
                path = self.folder() / "end.pcap"
                self.run_with(["--capture", path], TRAFFIC, how, status=status)
                self.assertGreaterEqual(len(self.packets(path, how != "exit")), 8)
        count = len(self.packets(path, True))
        self.write(path, 1)
        self.assertEqual(len(self.packets(path)), count + 4)

    def test_processes_share_a_file_and_snap_differently(self):
        path = self.folder() / "shared.pcap"
        snaps = ([], ["--capture-snaplen", 61], ["--capture-snaplen", "1K"])
        for process in [self.start(["--capture", path, *snap], SCRIPT, *["writes=10"] * 20)
                        for snap in snaps]:
            process.finish()
        lengths = [1084, 1068, 496, 48]
        expected = [(min(length, most), length) for most in (9999, 61, 1024) for length in lengths]
        self.assertEqual(Counter(self.packets(path, True)), Counter(expected * 200))
        opcodes = Counter(opcode for opcode, in self.read(path, "infiniband.bth.opcode"))
        self.assertEqual([opcodes[str(opcode)] for opcode in (WRITE_MIDDLE, ACK)], [600, 600])

    def test_the_limit_is_for_all_processes(self):
        path = self.folder() / "limited.pcap"
        options = ["--capture", path, "--capture-limit", "256K"]
        for process in [self.start(options, SCRIPT, *["writes=10"] * 10) for _ in range(3)]:
            self.assertRegex(process.finish().strip(" 0\n"), r"\Aanyrdma.*limit of 262144 bytes\Z")
        self.assertGreater(len(self.packets(path, True)), 300)
        self.assertLessEqual(path.stat().st_size, 256 << 10)

    def test_a_full_disk(self):
        folder = self.folder()
        self.call("mount", "-t", "tmpfs", "-o", "size=16k", "none", folder)
        self.addCleanup(self.call, "umount", folder)
        path = folder / "full.pcap"
        line, = self.write(path, 10)
        self.assertRegex(line, "the capture ends here.*No space left")
        self.assertEqual(len(self.packets(path)), 22)
        self.call("mount", "-o", "remount,size=1m", folder)
        self.assertEqual(self.write(path, 10), [])
        self.assertEqual(len(self.packets(path)), 62)

    def test_a_limit_on_the_size_of_files(self):
        path = self.folder() / "ulimit.pcap"
        line, = self.run_with(["--capture", path], TRAFFIC, "ulimit").stderr.splitlines()
        self.assertRegex(line, "the capture ends here.*ulimit -f")
        self.assertEqual(len(self.packets(path)), 13)

    def test_a_stopped_neighbour(self):
        """The test holds the locks of a writer, then those of one that shortens the file."""
        path = self.private_file(HEADER)
        with open(path, "r+b") as neighbour:
            fcntl.lockf(neighbour, fcntl.LOCK_EX, 1)
            self.assertEqual(self.write(path, 10), [])
            fcntl.lockf(neighbour, fcntl.LOCK_EX)
            line, = self.write(path, 10)
        self.assertIn("misses packets while a stopped process", line)
        self.assertEqual(len(self.packets(path)), 40)

    def test_a_released_capture_is_continued_or_mended(self):
        for contents, count in ((RELEASED, 3), (RELEASED[:-1], 2), (RELEASED[:-110], 2),
                                (HEADER[:10], 0)):
            path = self.private_file(contents)
            self.write(path, 1)
            self.assertEqual(len(self.packets(path)), count + 4)
            self.assertTrue(path.read_bytes().startswith(RELEASED[:24 + 116 * count]))

    def test_a_capture_that_is_torn_within_is_refused(self):
        contents = RELEASED[:-50] + RELEASED[24:]
        path = self.private_file(contents)
        self.assertIn("damaged after its first 372 bytes", self.refusal("--capture", path))
        self.assertEqual(path.read_bytes(), contents)

    def test_the_file_is_made_private(self):
        path = self.private_file(RELEASED)
        path.chmod(0o664)
        link = self.folder() / "link"
        link.symlink_to(os.path.relpath(path, link.parent))
        line, = self.write(link, 1)
        self.assertIn("is now private", line)
        self.assertEqual((stat.S_IMODE(path.stat().st_mode), len(self.packets(path))), (0o600, 7))

    def test_other_users_files_and_links_are_refused(self):
        self.need_other_users()
        theirs, shared, mine = self.private_file(RELEASED), self.folder(), self.folder()
        os.chown(theirs, NOBODY, NOBODY)
        self.assertIn("belongs to another user", self.refusal("--capture", theirs))
        self.assertEqual(theirs.read_bytes(), RELEASED)

        shared.chmod(0o777)
        for name, target in (("file", mine / "new"), ("folder", mine)):
            (shared / name).symlink_to(target)
            os.lchown(shared / name, NOBODY, NOBODY)
        (shared / "own").symlink_to("file")
        for name in ("file", "folder/new", "own"):
            self.assertIn("another user's link", self.refusal("--capture", shared / name))
        self.assertEqual(list(mine.iterdir()), [])

    def test_a_forked_child_goes_on(self):
        for how in ("fork", "daemon"):
            path = self.folder() / "fork.pcap"
            self.assertEqual(self.run_with(["--capture", path], TRAFFIC, how).stderr, "")
            self.assertEqual(len(self.packets(path)), 8)

    def test_a_change_of_user(self):
        self.need_other_users()
        path = self.folder() / "user.pcap"
        self.assertEqual(self.run_with(["--capture", path], TRAFFIC, "user").stderr, "")
        self.assertEqual(len(self.packets(path)), 12)

    def test_limits_that_make_no_sense(self):
        path = self.folder() / "never.pcap"
        for option, values in (("--capture-snaplen", ("0", "64K", "-1")),
                               ("--capture-limit", ("0", "4095", "much"))):
            self.assertIn(f"{option} does nothing without --capture",
                          self.run_with([option, "4K"], "true").stderr)
            for value in values:
                self.assertIn(option, self.refusal("--capture", path, option, value))
        self.assertFalse(path.exists())


if __name__ == "__main__":
    probing.main()
