"""Proxies that are joined by an adapter, for which anyrdma's own device stands in."""

import json
import os
import re
import shutil
import signal
import socket
from functools import partial
from pathlib import Path

import hosts
import open_mpi
import proxied
from harness import ANYRDMA, BUILD
from proxied import PATIENCE, perftest, rping

PEER_PORT = 14791
BATCH_BYTES = 68 * 1024


def unsent(proxy):
    return proxy.report()["adapter"]["counters"]["unsent_packets"]


class Stream:
    """Checked traffic from a client of one proxy to a client of another, until it is finished."""

    def __init__(self, test, sending, receiving):
        self.folder = test.folder()
        self.receiver, self.sender = (
            test.start(proxy.client(), BUILD / "bin/wire_stream", role, self.folder, 0)
            for proxy, role in ((receiving, "receive"), (sending, "send")))
        self.advance()

    def advance(self):
        lines = self.sender.output.count("MiB")
        self.sender.wait_until(lambda: self.sender.output.count("MiB") > lines + 1, PATIENCE)

    def finish(self):
        (self.folder / "stop").touch()
        hosts.finish_pair(self.receiver, self.sender, PATIENCE)


class AdapterCase(proxied.TestCase):
    def neighbours(self, count, *options):
        """Proxies in one network namespace, whose adapters share memory."""
        self.need_private_network()
        return [self.adapter_proxy(host, *options)
                for host in self.stack.enter_context(hosts.neighbouring_hosts(count))]

    def distant(self):
        """Two proxies on two hosts, whose adapters speak RoCEv2."""
        return [self.adapter_proxy(host, adapter=["--net"]) for host in self.two_hosts()]

    def ping(self, serving, calling, address=None):
        said = self.pair(partial(rping, 1), address or serving.host.address, serving.client(),
                         calling.client())
        self.assertNotIn("mismatch", "".join(said))


class Programs(AdapterCase):
    def test_rping_and_the_status(self):
        near, far = self.distant()
        self.ping(near, far)
        self.ping(far, near)
        for proxy, other in ((near, far), (far, near)):
            (host,) = proxy.report()["adapter"]["hosts"]
            counters = host.pop("counters")
            self.assertEqual(host, {
                "address": other.host.address, "local_address": proxy.host.address, "error": "",
                "outbound": "connected", "inbound": "connected", "queued_bytes": 0,
                "queued_batches": 0})
            self.assertGreater(min(counters["sent_bytes"], counters["received_bytes"]), 20 * 5000)
            self.assertEqual((counters["connections"], counters["unsent_packets"]), (1, 0))
            self.assertEqual(proxy.report()["adapter"]["thread_domain"], "yes")
        said = self.call(ANYRDMA, "proxy", "--socket", near.socket, "--status").stdout
        self.assertRegex(said, rf"hosts:\n +address: {far.host.address}\n")

    def test_perftest_while_the_roce_port_is_taken(self):
        self.need_private_network()
        self.stack.enter_context(socket.socket(type=socket.SOCK_DGRAM)).bind(("", 4791))
        near, far = self.neighbours(2, "--peer-port", 2345)
        self.assertTrue(near.listens(2345) and not near.listens(PEER_PORT))
        for program in ("ib_send_bw", "ib_write_bw", "ib_read_bw", "ib_atomic_bw"):
            said = proxied.unless_early(self.pair, partial(perftest, program, 1), near.host.address,
                                        near.client(), far.client())
            self.assertRegex(said[1], r"(?m)^ *(65536|8) +50 ")
            self.assertRegex(said[1], r"Mtu +: 4096")  # the interface's is 1500 bytes

    def test_ipv6(self):
        ends = self.two_hosts()
        for number, host in enumerate(ends, 1):
            host.call("ip", "address", "add", f"fd77::{number}/64", "dev", host.interface, "nodad")
            host.call("ip", "address", "add", f"fe80::{number}/64", "dev", host.interface, "nodad")
        near, far = (self.adapter_proxy(host, adapter=["--net"]) for host in ends)
        self.ping(near, far, "fd77::1")
        self.assertEqual(far.peer("fd77::1")["local_address"], "fd77::2")
        # With the host's network, since a client looks up the interface's name in its own.
        self.pair(lambda _, serves: rping(1, "::" if serves else "fe80::1%far0", serves), None,
                  near.client(), [*ends[1].enter, ANYRDMA, "run", "--proxy", far.socket, "--"])
        self.assertEqual(far.peer("fe80::1%far0")["outbound"], "connected")

    def test_open_mpi(self):
        if not shutil.which("mpirun") or not (BUILD / "bin/mpi_check").exists():
            self.skipTest("Open MPI is not installed")
        near, far = self.neighbours(2)
        ranks = [[*open_mpi.UCX[-2:], "-n", 2, ANYRDMA, "run", "--proxy", proxy.socket, "--",
                  BUILD / "bin/mpi_check"] for proxy in (near, far)]
        job = self.start([], *open_mpi.MPIRUN, *open_mpi.UCX[:-2], *ranks[0], ":", *ranks[1])
        self.assertIn("4 ranks: all data is right", job.finish(PATIENCE))
        for proxy, other in ((near, far), (far, near)):
            self.assertGreater(proxy.peer(other.host.address)["counters"]["sent_bytes"], 10 << 20)


class Failures(AdapterCase):
    def holdings(self, proxy):
        """The descriptors, the adapter's QPs, and the rings of clients."""
        said = self.call(*proxy.host.enter, ANYRDMA, "stat", "--json", proxy.pid).stdout
        (device,) = json.loads(said)["processes"]
        return (len(os.listdir(f"/proc/{proxy.pid}/fd")), len(device["qps"]),
                Path(f"/proc/{proxy.pid}/maps").read_text().count("anyrdma-rings"))

    def kill_under_load(self, proxies, victim):
        def load(address, serves):
            return ["ib_write_bw", "-R", "-F", "-b", "-n", 1 << 20, "-p", 1,
                    *([] if serves else [address])]

        def start_load():
            server = self.serve(proxies[0].client(), *load(None, True))
            client = self.start(proxies[1].client(), *load(proxies[0].host.address, False))
            client.wait_until(lambda: all(
                max((each["counters"]["sent_bytes"] for each in proxy.report()["clients"]),
                    default=0) > 8 << 20 for proxy in proxies), PATIENCE)
            return server, client

        programs = proxied.unless_early(start_load)
        os.kill(proxies[victim].pid, signal.SIGKILL)
        for program in programs:
            program.wait_until(lambda program=program: program.status is not None)
        self.assertIn("every QP fails", programs[victim].output)
        self.assertIn("Failed status 12", programs[1 - victim].output)  # retries exceeded
        proxies[victim].wait_until(lambda: proxies[victim].status is not None)

    def kill_either(self, proxies, adapter):
        """Each dies twice, and the other holds no more after the second time than the first."""
        for victim in (0, 1):
            survivor, dead = proxies[1 - victim], proxies[victim].host
            held = None
            for _ in range(2):
                self.kill_under_load(proxies, victim)
                survivor.wait_until(lambda: self.holdings(survivor)[1:] == (0, 0))
                held = held or self.holdings(survivor)
                survivor.wait_until(lambda: self.holdings(survivor) <= held)
                survivor.wait_until(lambda: survivor.peer(dead.address).items()
                                    >= {"outbound": "unreachable", "queued_bytes": 0}.items())
                proxies[victim] = self.adapter_proxy(dead, adapter=adapter)
        self.ping(*proxies)
        for proxy in proxies:
            proxy.stop()
            self.assertEqual(proxy.status, 0)

    def test_either_proxy_is_killed_under_load(self):
        self.kill_either(self.neighbours(2), [])

    def test_either_distant_proxy_is_killed_under_load(self):
        self.kill_either(self.distant(), ["--net"])

    def test_a_port_that_goes_down_comes_back(self):
        near, far = self.neighbours(2)
        watcher = self.start(near.client(), "stdbuf", "-oL", "ibv_asyncwatch")
        watcher.wait_until(lambda: "async event FD" in watcher.output)
        stream = Stream(self, far, near)
        self.call(ANYRDMA, "inject", near.pid, "port_down")
        watcher.wait_until(lambda: "IBV_EVENT_PORT_ERR" in watcher.output)
        self.assertEqual(near.report()["adapter"]["state"], "down")
        far.wait_until(lambda: "lost the proxy of" in far.output)
        self.call(ANYRDMA, "inject", near.pid, "port_up")
        watcher.wait_until(lambda: "IBV_EVENT_PORT_ACTIVE" in watcher.output)
        stream.advance()
        stream.finish()
        self.assertEqual(far.peer(near.host.address)["counters"]["connections"], 2)

    def test_a_fatal_error_of_the_adapter_ends_the_proxy(self):
        (proxy,) = self.neighbours(1)
        client = self.serve(proxy.client(), *rping(1, proxy.host.address, True))
        self.call(ANYRDMA, "inject", proxy.pid, "device_fatal")
        client.wait_until(lambda: "every QP fails" in client.output)
        proxy.wait_until(lambda: proxy.status is not None)
        self.assertEqual(proxy.status, 1)
        self.assertIn("anyrdma0 has had a fatal error", proxy.output)

    def test_a_proxy_that_stops_disconnects_its_clients_peers(self):
        near, far = self.neighbours(2)
        server = self.serve(near.client(), *rping(1, near.host.address, True, 1 << 30))
        client = self.start(far.client(), *rping(1, near.host.address, False, 1 << 30), "-v")
        client.wait_until(lambda: "ping data" in client.output, PATIENCE)
        far.stop()
        server.wait_until(lambda: "DISCONNECT EVENT" in server.output)

    def test_a_slow_host_or_client_holds_up_no_other(self):
        near, slow, other = self.neighbours(3)
        steady = Stream(self, near, other)
        stalled = Stream(self, near, slow)
        neglected = Stream(self, near, other)
        for pid in (slow.pid, neglected.receiver.pid):
            os.kill(pid, signal.SIGSTOP)
        try:
            self.start(near.client(), BUILD / "bin/proxy_sprayer", 2000, slow.host.address,
                       0).finish()
            near.wait_until(lambda: unsent(near))
            steady.advance()
            # Datagrams may fill half of the queue, and the stream adds up to 1 MiB a try.
            # How full a batch is depends on how the packets were grouped as they came.
            peer = near.peer(slow.host.address)
            self.assertIn(peer["queued_batches"], range(32, 65))
            self.assertIn(peer["queued_bytes"],
                          range(peer["queued_batches"] // 2 * BATCH_BYTES, 64 * BATCH_BYTES))
        finally:
            for pid in (slow.pid, neglected.receiver.pid):
                os.kill(pid, signal.SIGCONT)
        for stream in (steady, neglected, stalled):
            stream.finish()

    def test_a_host_whose_gid_does_not_answer_is_left_alone(self):
        self.need_private_network()
        one, other = self.stack.enter_context(hosts.neighbouring_hosts(2))
        near = self.adapter_proxy(one, wrapper=["sh", "-c", 'LD_PRELOAD="$0:$LD_PRELOAD" exec "$@"',
                                                BUILD / "tests/libdead_neighbour.so"])
        far = self.adapter_proxy(other)
        for calling, called in ((near, far), (far, near)):
            sprayer = self.start(calling.client(), BUILD / "bin/proxy_sprayer", 1 << 30,
                                 called.host.address, 0)
            calling.wait_until(lambda: "cannot reach" in calling.output)
            goal = unsent(calling) + 20000
            calling.wait_until(lambda: unsent(calling) > goal)
            sprayer.stop()
        self.assertEqual(near.output.count("waited for a neighbour"), 2)
        self.assertIn("wants a pause", far.peer(one.address)["error"])


class Limits(AdapterCase):
    def call_from(self, source, proxy, kind):
        return self.start([ANYRDMA, "run", "--"], BUILD / "bin/proxy_stranger", source,
                          proxy.host.address, PEER_PORT, kind)

    def test_what_a_stranger_sends(self):
        near, far = self.neighbours(2)
        call = partial(self.call_from, far.host.address, near)
        self.assertIn("ended: ECONNREFUSED", call("version").finish())
        self.assertIn("ended: EMSGSIZE", call("oversized").finish())  # the limit that it was told
        self.assertRegex(call("garbage").finish(), "ended: (EPIPE|ECONNRESET)")
        self.assertEqual(near.peer(far.host.address)["counters"]["malformed_batches"], 1)
        caller = call("packet")
        caller.wait_until(lambda: near.report()["wire"]["unroutable_packets"] == 1)
        # It has called from that host's address, yet gets nothing that is meant for the host.
        self.ping(far, near)
        self.assertRegex(caller.finish(), "ended: (EPIPE|ECONNRESET)")
        # A request alone does not put out the host's own proxy.
        caller = call("nothing")
        caller.wait_until(lambda: "connected" in caller.output)
        self.ping(near, far)
        self.assertEqual(far.peer(near.host.address)["counters"]["connections"], 1)

    def test_its_own_host_may_not_call(self):
        (proxy,) = self.neighbours(1, "--interface", "all")
        for source in ("127.0.0.2", proxy.host.address):
            self.assertIn("ended: ECONNREFUSED", self.call_from(source, proxy, "packet").finish())
        self.assertEqual(proxy.report()["adapter"]["hosts"], [])

    def test_silent_callers_lock_nobody_out(self):
        near, far = self.neighbours(2, "--max-hosts", 8)
        for _ in range(200):
            self.stack.enter_context(socket.create_connection((near.host.address, PEER_PORT)))
        self.ping(near, far)
        self.assertLess(len(os.listdir(f"/proc/{near.pid}/fd")), 100)

    def test_idle_hosts_make_room(self):
        near, first, second = self.neighbours(3, "--max-hosts", 1)
        stream = Stream(self, near, first)
        refused = self.start(second.client(), *rping(1, near.host.address, False))
        second.wait_until(lambda: "busy with its max-hosts" in second.output)
        self.assertIn("raise max-hosts", near.output)
        refused.stop()
        stream.finish()
        self.ping(near, second)
        self.assertEqual([host["address"] for host in near.report()["adapter"]["hosts"]],
                         [second.host.address])

    def test_a_client_cannot_keep_the_proxy_dialling(self):
        near, far = self.neighbours(2, "--max-hosts", 8)
        near.host.call("ip", "route", "add", "10.77.128.0/17", "dev", near.host.interface)
        stream = Stream(self, near, far)
        self.start(near.client(), BUILD / "bin/proxy_sprayer", 5000, "10.77.128.1", 1).finish()
        stream.finish()
        self.assertLessEqual(len(near.report()["adapter"]["hosts"]), 8)
        self.assertLess(unsent(near), 2500)
        self.assertEqual(near.peer(far.host.address)["counters"]["connections"], 1)

    def test_a_host_without_a_proxy_is_named(self):
        near, far = self.neighbours(2)
        far.stop()
        self.start(near.client(), *rping(1, far.host.address, False))
        near.wait_until(lambda: re.search(
            f"cannot reach a proxy on {far.host.address}: .*refused", near.output))
        self.assertEqual(near.peer(far.host.address)["outbound"], "unreachable")

    def test_a_start_that_cannot_work(self):
        (running,) = self.neighbours(1)
        path = self.folder() / "socket"
        for options, status, message in (
                (["--device", "mlx5_9", "--check"], 2, "there is no RDMA device named mlx5_9"),
                (["--device", "anyrdma0:2"], 1, "anyrdma0 has no port 2"),
                (["--device", "anyrdma0:0"], 2, "as in mlx5_0:1"),
                (["--device", "anyrdma0", "--background"], 1, f"{PEER_PORT}: Address already in")):
            said = self.call(ANYRDMA, "run", "--", ANYRDMA, "proxy", "--socket", path, *options,
                             status=status).stderr
            self.assertIn(message, said)
            self.assertFalse(path.exists())
        running.stop()
        self.call(ANYRDMA, "run", "--", ANYRDMA, "proxy", "--socket", path, "--background",
                  "--device", "anyrdma0:1")
        try:
            said = self.call(ANYRDMA, "proxy", "--socket", path, "--status", "--json").stdout
        finally:
            self.call(ANYRDMA, "proxy", "--socket", path, "--stop")
        self.assertEqual(json.loads(said)["adapter"]["state"], "active")
        socket.create_server(("", PEER_PORT)).close()


proxied.main()
