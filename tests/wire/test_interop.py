"""Stock programs between the device and Linux Soft-RoCE, with each as the server in turn."""

import socket

import guest
import hosts
import wired

# Soft-RoCE has no counter for them, so a probe in the guest's kernel records each failed check.
TRACING = "/sys/kernel/tracing"
WATCH_ICRC = f"""mount -t tracefs tracefs {TRACING} && cd {TRACING} &&
    echo 'r:icrc rxe_icrc_check result=$retval:s32' >kprobe_events &&
    echo 'result != 0' >events/kprobes/icrc/filter && echo 1 >events/kprobes/icrc/enable"""
GUEST_GIDS = {"ipv4": 1, "ipv6": 2}
OWN_GIDS = {"ipv4": 0, "ipv6": 1}


class Interop(wired.TestCase):
    def setUp(self):
        super().setUp()
        if reason := guest.unavailable():
            self.skipTest(reason)
        self.host, self.guest = self.enter(guest.soft_roce())
        self.in_guest(WATCH_ICRC)

    def in_guest(self, script):
        return hosts.Process([*self.guest.enter, "sh", "-c", script]).finish()

    def icrc_errors(self):
        return self.in_guest(f"cat {TRACING}/trace").count("result=")

    def both_ways(self, command, rdma_cm=False):
        """`command` makes the words from: is it the guest's, a port, the server, is it the server."""
        for server_host in (self.guest, self.host):
            port = hosts.free_port()
            own = command(False, port, server_host, server_host == self.host)
            theirs = [*self.guest.enter, *command(True, port, server_host, server_host == self.guest)]
            if server_host == self.host:
                server = ours = self.serve(own, port, rdma_cm)
                client = hosts.Process(theirs)
            else:
                server = self.enter(hosts.Process(theirs))
                sockets = "rdma resource show cm_id" if rdma_cm else "ss -ltn"
                server.wait_until(lambda: f":{port}" in self.in_guest(sockets), wired.PATIENCE)
                client = ours = self.start(own)
            hosts.finish_pair(server, client, wired.PATIENCE)
            if not rdma_cm:
                self.assert_untroubled(ours)
            self.assertNotIn("invalid data", server.output + client.output)
            self.assertGreater(ours.counted["received_packets"], 0)
            self.assertEqual(ours.counted["icrc_errors"] + ours.counted["malformed_packets"], 0)
            print("passed:", *own, flush=True)

    def over_tcp(self, program, gid_option, *arguments, family="ipv4"):
        """For programs that meet through a TCP port."""
        self.both_ways(lambda is_guest, port, server, serves: [
            program, "-p", str(port), gid_option, str((GUEST_GIDS if is_guest else OWN_GIDS)[family]),
            *map(str, arguments), *([] if serves else [server.address])])

    def check_that_no_icrc_failed(self):
        self.assertEqual(self.icrc_errors(), 0)
        # The probe does see one: a datagram for QP 1 whose ICRC is zero.
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sender:
            headers = bytes.fromhex("6400ffff 00000001 00000000 80010000 00000001")
            sender.sendto(headers + bytes(260), (self.guest.address, 4791))
        self.assertEqual(self.icrc_errors(), 1)

    def test_pingpongs(self):
        for family in OWN_GIDS:
            for kind, size in (("rc", 10001), ("uc", 10001), ("ud", 1001)):
                self.over_tcp(f"ibv_{kind}_pingpong", "-g", "-c", "-n", 100, "-s", size,
                              family=family)
        self.check_that_no_icrc_failed()

    def test_perftest(self):
        for verb in ("send", "write"):
            self.over_tcp(f"ib_{verb}_bw", "-x", "-F", "-u", 18, "-n", 50)
        # perftest asks each end for the other's read depth, and Soft-RoCE's is larger than ours.
        self.over_tcp("ib_read_bw", "-x", "-F", "-u", 18, "-o", 16, "-n", 50)
        self.over_tcp("ib_read_bw", "-x", "-F", "-u", 18, "-o", 2, "-n", 5, "-s", 1 << 20)
        for atomic in ("FETCH_AND_ADD", "CMP_AND_SWAP"):
            self.over_tcp("ib_atomic_bw", "-x", "-F", "-u", 18, "-o", 16, "-n", 200, "-A", atomic)
        self.check_that_no_icrc_failed()

    def test_reads_recover_from_loss(self):
        self.filter_input(self.host, "numgen random mod 100 == 0 drop")
        command = ["ib_read_bw", "-F", "-u", 18, "-o", 4, "-n", 30, "-s", 300000, "-p", 20000]
        server = self.enter(hosts.Process([*self.guest.enter, *command, "-x", GUEST_GIDS["ipv4"]]))
        server.wait_until(lambda: ":20000" in self.in_guest("ss -ltn"), wired.PATIENCE)
        client = self.start([*command, "-x", OWN_GIDS["ipv4"], self.guest.address])
        hosts.finish_pair(server, client, wired.PATIENCE)
        self.assertGreater(client.counted["retransmitted_packets"], 0)

    def test_rping(self):
        self.in_guest(f"/bin/busybox ping -c 1 {self.host.address}")
        self.both_ways(lambda _, port, server, serves: [
            "rping", "-s" if serves else "-c", "-a", server.address, "-p", str(port), "-V",
            "-C", "20", "-S", "5000"], rdma_cm=True)
        self.check_that_no_icrc_failed()


if __name__ == "__main__":
    wired.main()
