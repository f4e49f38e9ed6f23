"""iproute2's `rdma`, which asks NETLINK_RDMA through libmnl."""

import errno
import json
import os
import re
import signal
import socketserver
import struct
import threading

import hosts
import nldev
from harness import ANYRDMA
from nldev import MOCKED, attribute, message

TWO = ("--devices", "2")


class Kernel(socketserver.BaseRequestHandler):
    """Has one device, with index 3 and a port that is down, and lets anybody change anything."""

    def handle(self):
        for kind, flags, _, _, payload in nldev.messages(self.request.recv(4096)):
            self.server.requests.append(kind)
            device = (attribute(nldev.DEV_INDEX, 3) + attribute(nldev.DEV_NAME, self.server.name) +
                      attribute(nldev.PORT_INDEX, 1) + attribute(nldev.PORT_STATE, b"\1"))
            index = nldev.attributes(payload).get(nldev.DEV_INDEX, b"\3\0\0\0")
            error = 0 if index == b"\3\0\0\0" and kind != nldev.GET_CHARDEV else -errno.EINVAL
            if flags & nldev.DUMP:
                if kind == nldev.GET:
                    self.request.send(message(kind, nldev.MULTI, device))
                self.request.send(message(nldev.DONE, nldev.MULTI, bytes(4)))
                continue
            if kind in (nldev.GET, nldev.PORT_GET) and not error:
                self.request.send(message(kind, 0, device))
            if kind == nldev.SYS_GET:
                self.request.send(message(kind, 0, attribute(nldev.NETNS_MODE, b"\0")))
            if error or flags & nldev.ACK:
                self.request.send(message(nldev.ERROR, 0, struct.pack("i", error) + bytes(16)))


class Rdma(nldev.TestCase):
    variables = MOCKED

    def under(self, options, *command, **more):
        return self.call(ANYRDMA, "run", *options, "--", *command, env=self.variables, **more)

    def rdma(self, words, options=()):
        lines = self.under(options, "rdma", *words.split()).stdout.splitlines()
        return [line.strip() for line in lines]

    def objects(self, words, options=()):
        """Some releases of `rdma` put the objects of each device in a list of their own."""
        found = json.loads(self.under(options, "rdma", "-j", *words.split()).stdout)
        return [item for part in found for item in (part if isinstance(part, list) else [part])]

    def refusal(self, words):
        result = self.under((), "rdma", *words.split(), status=None)
        self.assertNotEqual(result.returncode, 0)
        return result.stderr

    def test_links(self):
        up = "state ACTIVE physical_state LINK_UP netdev lo"
        self.assertEqual(self.rdma("link"), [f"link anyrdma0/1 {up}"])
        self.assertEqual(self.rdma("link", ("--devices", 16)),
                         [f"link anyrdma{index}/1 {up}" for index in range(16)])
        self.assertEqual(self.rdma("link show anyrdma1/1", TWO), [f"link anyrdma1/1 {up}"])
        [link] = self.objects("-d link show anyrdma1/1", (*TWO, "--link-layer", "ib"))
        self.assertEqual((link["lid"], link["sm_lid"], link["caps"]), (2, 1, ["CM"]))
        self.assertIn("Wrong device name", self.refusal("link show anyrdma1/1"))

    def test_a_link_has_its_interface(self):
        with hosts.neighbouring_hosts(2):
            links = self.objects("link", ("--device", "b=side1", "--device", "a=side0"))
            self.assertEqual([(link["ifname"], link["netdev"]) for link in links],
                             [("b", "side1"), ("a", "side0")])

    def test_devices_agree_with_verbs(self):
        for options in (TWO, ("--imitate", "connectx-5")):
            verbs = self.under(options, "ibv_devinfo").stdout
            devices = self.objects("-d dev", options)
            self.assertEqual(
                [(device["ifname"], device["fw"], device["node_guid"]) for device in devices],
                re.findall(r"hca_id:\s+(\S+).*?fw_ver:\s+(\S+).*?node_guid:\s+(\S+)", verbs, re.S))
            self.assertIn("RC_RNR_NAK_GEN", devices[0]["caps"])
        [line] = self.rdma("dev show anyrdma1", TWO)
        self.assertRegex(line, r"^\d+: anyrdma1: node_type ca ")
        self.assertRegex(self.rdma("system")[0], "^netns shared .*copy-on-fork on")

    def test_qps_of_every_process(self):
        self.assertEqual(self.rdma("resource show qp"), [])
        first, [datagram, connected] = self.hold(1)
        second, others = self.hold(2, 1, TWO)

        def shown(filters):
            return {qp["lqpn"]: qp for qp in self.objects(f"resource show qp {filters}", TWO)}

        qps = shown("")
        self.assertEqual({key: (qp["ifname"], qp["pid"], qp["comm"]) for key, qp in qps.items()},
                         {**dict.fromkeys([datagram, connected], ("anyrdma0", first.pid, "holder")),
                          **dict.fromkeys(others, ("anyrdma1", second.pid, "holder"))})
        self.assertEqual([(qp["type"], qp["state"], qp.get("port")) for qp in
                          (qps[datagram], qps[connected])],
                         [("UD", "RESET", None), ("RC", "INIT", 1)])
        for filters, wanted in ((f"pid {second.pid}", others), ("link anyrdma1/1", others[1:]),
                                ("type UD", [datagram, others[0]]), ("link anyrdma0/-", [datagram]),
                                (f"link anyrdma0/1 lqpn {connected}", [connected]),
                                (f"lqpn {others[2]}", others[2:]), ("state RTS", []),
                                (f"pdn {qps[connected]['pdn']}", [datagram, connected])):
            self.assertEqual(set(shown(filters)), set(wanted), filters)
        self.assertRegex(self.rdma("resource show qp state INIT")[0],
                         f"^link anyrdma0/1 lqpn {connected} rqpn 0 type RC .* comm holder$")

    def test_connected_qps_and_their_counters(self):
        command = ("ibv_rc_pingpong", "-g0", "-e", "-s64", "-n", 2 << 29)
        server = self.start((), *command)
        server.wait_until(lambda: server.listens(18515))
        client = self.start((), *command, "127.0.0.1")
        client.wait_until(lambda: self.objects("statistic show link anyrdma0/1")[0]["sent_bytes"])
        one, other = self.objects("resource show qp state RTS")
        self.assertEqual((one["rqpn"], other["rqpn"]), (other["lqpn"], one["lqpn"]))
        self.assertEqual({one["pid"], other["pid"]}, {server.pid, client.pid})
        self.assertEqual(self.objects("statistic show", TWO)[1]["sent_bytes"], 0)

    def test_other_resources(self):
        pids = {self.hold(qps)[0].pid for qps in (1, 2)}
        self.assertEqual([line.split(": ", 1)[1] for line in self.rdma("resource", TWO)],
                         ["anyrdma0: pd 2 cq 2 qp 5 mr 2 ctx 2 srq 2",
                          "anyrdma1: pd 0 cq 0 qp 0 mr 0 ctx 0 srq 0"])
        pds, cqs, regions = (self.objects(f"resource show {kind}") for kind in ("pd", "cq", "mr"))
        self.assertEqual(sorted(pd["users"] for pd in pds), [4, 5])
        self.assertEqual({cq["pid"] for cq in cqs}, pids)
        self.assertEqual({(mr["pid"], mr["pdn"], mr["mrlen"]) for mr in regions},
                         {(pd["pid"], pd["pdn"], 5000) for pd in pds})
        self.assertEqual(self.objects(f"resource show mr dev anyrdma0 mrn {regions[1]['mrn']}"),
                         regions[1:])
        for words in ("resource show cm_id", "resource show ctx", "statistic qp show"):
            self.assertIn("Operation not supported", self.refusal(words))

    def test_more_qps_than_a_socket_holds(self):
        _, numbers = self.hold(6000)
        shown = [qp["lqpn"] for qp in self.objects("resource show qp")]
        self.assertEqual(sorted(shown), sorted(numbers))

    def test_a_stopped_process_is_left_out(self):
        stopped, _ = self.hold(1)
        _, numbers = self.hold(1)
        os.kill(stopped.pid, signal.SIGSTOP)
        os.waitid(os.P_PID, stopped.pid, os.WSTOPPED)
        result = self.under((), "rdma", "resource", "show", "qp")
        os.kill(stopped.pid, signal.SIGCONT)
        self.assertEqual(re.findall(r"lqpn (\d+)", result.stdout), list(map(str, numbers)))
        self.assertIn(f"leaves out process {stopped.pid}", result.stderr)
        self.assertEqual(len(self.rdma("resource show qp")), 4)

    def test_changes_are_not_permitted(self):
        for words in ("link add rxe0 type rxe netdev lo", "link delete anyrdma0",
                      "dev set anyrdma0 name other", "system set netns exclusive",
                      "statistic qp set link anyrdma0/1 auto type on"):
            self.assertIn("Operation not permitted", self.refusal(words))

    def test_a_read_only_file_system(self):
        self.need_namespaces()
        self.hold(1)
        script = ('findmnt -rno TARGET | while read -r place; do mount -o remount,bind,ro "$place";'
                  ' done 2>/dev/null; ! touch /tmp/file /dev/shm/file && exec "$@"')
        result = self.call("unshare", "-Urm", "sh", "-c", script, "sh", ANYRDMA, "run", "--", "sh",
                           "-c", "rdma link && rdma resource show qp")
        self.assertEqual(result.stderr.count("Read-only file system"), 2)
        self.assertRegex(result.stdout, "anyrdma0/1 state ACTIVE.*\n.* type UD .*\n.* type RC ")

    def mock_kernel(self, name):
        class Server(socketserver.ThreadingUnixStreamServer):
            socket_type = socketserver.socket.SOCK_SEQPACKET

        server = Server(str(self.folder() / "kernel"), Kernel)
        server.name, server.requests = name, []
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        self.addCleanup(server.server_close)
        self.addCleanup(server.shutdown)
        self.variables = {**MOCKED, "MOCK_KERNEL": server.server_address}
        return server.requests

    def test_real_devices_stay_visible(self):
        requests = self.mock_kernel("real0")
        self.assertEqual([(link["ifname"], link["state"]) for link in self.objects("link", TWO)],
                         [("real0", "DOWN"), ("anyrdma0", "ACTIVE"), ("anyrdma1", "ACTIVE")])
        self.assertIn("netns exclusive", self.rdma("system")[0])
        self.assertIn("Operation not permitted", self.refusal("dev set anyrdma0 name other"))
        self.assertNotIn(nldev.SET, requests)
        self.rdma("dev set real0 name other")
        self.rdma("link add rxe0 type rxe netdev lo")
        self.assertLessEqual({nldev.SET, nldev.NEWLINK}, set(requests))

    def test_a_device_hides_a_real_one_of_its_name(self):
        self.mock_kernel("anyrdma0")
        self.assertEqual([(link["ifname"], link["state"]) for link in self.objects("link", TWO)],
                         [("anyrdma0", "ACTIVE"), ("anyrdma1", "ACTIVE")])

    def test_libibverbs_still_finds_devices_without_netlink(self):
        """It looks in sysfs only if netlink fails. The writer of a FIFO ends once it has."""
        name = self.folder() / "class/infiniband_verbs/uverbs0/ibdev"
        name.parent.mkdir(parents=True)
        os.mkfifo(name)
        self.variables = {**MOCKED, "SYSFS_PATH": name.parents[3]}
        with hosts.Process(["sh", "-c", 'echo real0 >"$0"', name]) as writer:
            self.under((), "ibv_devices")
            writer.finish(20)


if __name__ == "__main__":
    nldev.main()
