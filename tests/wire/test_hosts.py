"""The link between network namespaces: options, addresses, loss, and sharing the port."""

import os
import re
import signal
import socket
import struct
import time
from pathlib import Path

import harness
import hosts
import wired

PINGPONGS = {
    "ibv_rc_pingpong": ("-c",),
    "ibv_uc_pingpong": ("-c",),
    "ibv_ud_pingpong": ("-c", "-s", 1000),
    "ibv_xsrq_pingpong": ("-m", 1024),
}


class Hosts(wired.TestCase):
    def pingpong(self, program, *arguments):
        port = hosts.free_port()
        command = [program, "-p", port, "-n", 50, *PINGPONGS[program], *arguments]
        return self.pair(command, [*command, self.server_host.address], port)

    def describe(self, *options):
        return self.call(harness.ANYRDMA, "run", *options, "--", "ibv_devinfo", "-v").stdout

    def gids(self, *options):
        return re.findall(r"GID\[ *\d+\]:\s+(\S+),", self.describe(*options))

    def test_pingpongs_over_ipv4(self):
        self.connect_hosts()
        for program in PINGPONGS:
            for end in self.pingpong(program, "-g", 0):
                self.assertGreater(end.counted["wire_requests"], 0)
                self.assertEqual(end.counted["icrc_errors"] + end.counted["malformed_packets"], 0)

    def test_pingpongs_over_ipv6(self):
        near, far = self.connect_hosts()
        if not Path("/proc/net/if_inet6").exists():
            self.skipTest("this kernel has no IPv6")
        for number, host in enumerate((near, far), 1):
            for prefix in ("fd77::", "fe80::"):
                host.call("ip", "address", "add", f"{prefix}{number}/64", "dev", host.interface,
                          "nodad")
        for address in ("fd77::1", "fe80::1"):
            index = self.gids("--net").index(address)
            for program in ("ibv_rc_pingpong", "ibv_ud_pingpong"):
                _, client = self.pingpong(program, "-g", index)
                self.assertIn(f"GID {address}", client.output)

    def test_ip_headers_are_as_linux_sets_them(self):
        near, far = self.connect_hosts()
        far.call("sh", "-c", "echo 9 >/proc/sys/net/ipv4/ip_default_ttl")
        # RC and UD, by the upper bits of the opcode. Any other header is dropped.
        for wrong in ("@th,64,3 0 ip ttl != 9", "@th,64,3 0 @nh,8,8 != 0x62",
                      "@th,64,3 3 ip ttl != 255", "@th,64,3 3 @nh,8,8 != 0x60"):
            self.filter_input(near, f"{wrong} drop")
        for kind in ("RC", "UD"):
            port = hosts.free_port()
            command = ["ib_send_lat", "-F", "-p", port, "-c", kind, "-n", 5, "--tclass=99", "-x", 0]
            self.pair(command, [*command, near.address], port)

    def test_a_flow_label_survives_another_sockets_lease(self):
        near, far = self.connect_hosts()
        for number, host in enumerate((near, far), 1):
            host.call("ip", "address", "add", f"fd77::{number}/64", "dev", host.interface, "nodad")
        holder = self.enter(socket.socket(socket.AF_INET6, socket.SOCK_DGRAM))
        # IPV6_FLOWLABEL_MGR: creates label 0x777, exclusively.
        holder.setsockopt(socket.IPPROTO_IPV6, 32, socket.inet_pton(socket.AF_INET6, "::1") +
                          struct.pack("!I", 0x777) + struct.pack("BBH8x", 0, 1, 1))
        port = hosts.free_port()
        common = ["-V", "-C", 3, "-a", "fd77::1", "-p", port]
        self.pair(["rping", "-s", *common], ["rping", "-c", *common], port, rdma_cm=True)

    def test_a_qp_cannot_connect_without_a_route(self):
        near, far = self.connect_hosts()
        near.call("ip", "route", "add", "unreachable", "10.77.9.0/24")
        near.call("ip", "address", "add", "10.77.8.1/32", "dev", "lo")
        far.call("ip", "address", "add", "10.77.9.1/32", "dev", "lo")
        port = hosts.free_port()
        index = self.gids("--net").index("::ffff:10.77.8.1")
        server = self.serve(["ibv_rc_pingpong", "-p", port, "-g", index], port)
        self.start(["ibv_rc_pingpong", "-p", port, "-g", index, near.address], far)
        server.wait_until(lambda: "Failed to modify QP to RTR" in server.output)
        self.assertIn("no route from GID ::ffff:10.77.8.1 to GID ::ffff:10.77.9.1", server.output)

    def test_multicast_crosses_hosts(self):
        near, far = self.connect_hosts()
        group = ["mckey", "-m", "239.7.7.7", "-C", 5]
        receivers = [self.start([*group, "-b", near.address], near) for _ in range(2)]
        members = lambda: re.search(r"070707EF\s+2 ", Path("/proc/net/igmp").read_text())
        receivers[0].wait_until(members)
        self.finish(self.start([*group, "-b", far.address, "-s"], far))
        for receiver in receivers:
            self.assertEqual(self.finish(receiver).counted["received_messages"], 5)

    def test_without_net_there_is_no_socket_and_an_explanation(self):
        self.connect_hosts()
        self.options = ()
        port = hosts.free_port()
        command = ["ibv_rc_pingpong", "-p", port, "-g", self.gids().index("::ffff:10.77.1.1")]
        server = self.serve(command, port)
        for table in Path("/proc/net").glob("udp*"):
            self.assertEqual(table.read_text().splitlines()[1:], [])
        self.start([*command, self.server_host.address], self.client_host)
        server.wait_until(lambda: "--net" in server.output)

    def test_a_taken_port_is_explained(self):
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as holder:
            holder.bind(("127.0.0.1", 4791))
            result = self.call(harness.ANYRDMA, "run", "--net", "ibv_rc_pingpong", status=1)
        self.assertIn("UDP port 4791 is taken", result.stderr)

    def test_an_interface_restricts_the_gids(self):
        near, _ = self.connect_hosts()
        self.assertEqual(self.gids("--net")[0], f"::ffff:{near.address}")
        self.assertIn("::ffff:127.0.0.1", self.gids("--net"))
        self.assertEqual(self.gids(f"--net={near.interface}"), [f"::ffff:{near.address}"])
        result = self.call(harness.ANYRDMA, "run", "--net=absent0", "ibv_rc_pingpong", status=1)
        self.assertIn("absent0", result.stderr)

    def test_the_mtu_follows_the_interface(self):
        near, _ = self.connect_hosts()
        for mtu, expected in ((9000, 4096), (4200, 4096), (4100, 2048), (1500, 1024), (1000, 512)):
            near.call("ip", "link", "set", near.interface, "mtu", mtu)
            self.assertRegex(self.describe("--net"), rf"active_mtu:\s+{expected} ")
        self.assertRegex(self.describe(), r"active_mtu:\s+4096 ")

    def test_address_changes_raise_events(self):
        near, _ = self.connect_hosts()
        self.options = (f"--net={near.interface}",)
        watcher = self.start(["stdbuf", "-oL", "ibv_asyncwatch"])
        watcher.wait_until(lambda: "async event FD" in watcher.output)
        near.call("ip", "address", "add", "10.77.9.1/24", "dev", near.interface)
        watcher.wait_until(lambda: "IBV_EVENT_GID_CHANGE" in watcher.output)
        near.call("ip", "link", "set", near.interface, "down")
        watcher.wait_until(lambda: "IBV_EVENT_PORT_ERR" in watcher.output)
        near.call("ip", "link", "set", near.interface, "up")
        watcher.wait_until(lambda: "IBV_EVENT_PORT_ACTIVE" in watcher.output)

    def lossy_stream(self, mtu, mebibytes, separately):
        for host in self.connect_hosts(mtu):
            self.filter_input(host, "numgen random mod 100 == 0 drop")
            if separately:
                host.call("ip", "link", "set", host.interface, "gso_max_segs", 1)
        counted = wired.Stream(self, mebibytes).finish()
        self.assertGreater(counted["received_bytes"], (mebibytes << 20) - 1)
        self.assertGreater(counted["retransmitted_packets"], 0)
        self.assertEqual(counted["icrc_errors"], 0)

    def test_a_gibibyte_survives_real_loss(self):
        self.lossy_stream(9000, 1024, separately=False)

    def test_loss_of_single_packets_is_repaired(self):
        self.lossy_stream(1500, 32, separately=True)

    def test_congestion_marks_reach_the_sender(self):
        near, _ = self.connect_hosts()
        self.filter_input(near, "ip ecn ect0 ip ecn set ce")
        stream = wired.Stream(self, 4)
        stream.finish()
        self.assertGreater(stream.sender.counted["received_cnps"], 0)

    def test_processes_come_and_go_and_stop(self):
        self.connect_hosts()
        streams = [wired.Stream(self).await_progress() for _ in range(3)]
        # The last socket takes the place of the first, so its packets go astray for a moment.
        streams.pop(0).finish()
        streams[1].await_progress()
        streams.append(wired.Stream(self).await_progress())
        for end in (streams[0].sender, streams[0].receiver):
            os.kill(end.pid, signal.SIGSTOP)
        wired.Stream(self, 8).finish()
        for end in (streams[0].sender, streams[0].receiver):
            os.kill(end.pid, signal.SIGKILL)
        for stream in streams[1:]:
            stream.await_progress().await_progress()
        for stream in streams[1:]:
            counted = stream.finish()
            self.assertLess(counted["handed_over_packets"], counted["received_packets"])

    def test_without_loopback_strays_are_handed_over(self):
        for host in self.connect_hosts():
            host.call("ip", "link", "set", "lo", "down")
            self.addCleanup(host.call, "ip", "link", "set", "lo", "up")
        streams = [wired.Stream(self).await_progress() for _ in range(2)]
        for stream in streams:
            stream.await_progress()
        self.assertGreater(sum(stream.finish()["handed_over_packets"] for stream in streams), 0)

    def test_bad_packets_are_counted_and_harmless(self):
        try:
            from scapy.contrib.roce import BTH
            from scapy.layers.inet import IP, UDP
        except ImportError:
            self.skipTest("Scapy is not installed")
        near, _ = self.connect_hosts()
        stream = wired.Stream(self).await_progress()
        qpn = stream.receiving_qp
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sender:
            sender.bind((near.address, 0))

            def packet(**fields):
                whole = (IP(src=near.address, dst=near.address, id=7, flags="DF") /
                         UDP(sport=sender.getsockname()[1], dport=4791) / BTH(**fields))
                return bytes(whole)[28:]

            stranger = packet(opcode=4, dqpn=qpn)
            cases = {
                "malformed_packets": [b"", stranger[:7], bytes(5000), packet(opcode=10, dqpn=qpn),
                                      packet(opcode=4, dqpn=qpn, pkey=5), packet(opcode=4, dqpn=1)],
                "icrc_errors": [stranger[:-1] + bytes([stranger[-1] ^ 1]), bytes(16)],
                "misdirected_packets": [stranger, packet(opcode=4, dqpn=qpn ^ 1),
                                        packet(opcode=4, dqpn=qpn ^ 0x800000)],
            }
            for payload in sum(cases.values(), []):
                sender.sendto(payload, (near.address, 4791))
                time.sleep(0.01)
        stream.await_progress().await_progress().finish()
        for name, payloads in cases.items():
            self.assertEqual(stream.receiver.counted[name], len(payloads), name)


if __name__ == "__main__":
    wired.main()
