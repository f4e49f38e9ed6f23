"""Programs with no network, through the proxy: their traffic, their deaths, and the proxy's."""

import os
import signal
import time
from functools import partial
from pathlib import Path

import proxied
from harness import ANYRDMA, BUILD
from hosts import finish_pair
from proxied import PATIENCE, direct, perftest, rping

FOR_EVER = 1 << 30


class Clients(proxied.TestCase):
    def ends(self):
        """A server's address and device, and its client's device: out, in, and between clients."""
        near, far = self.two_hosts()
        self.running = proxy = self.proxy()
        return [(far.address, direct(far), proxy.client()),
                (near.address, proxy.client(), direct(far)),
                (near.address, proxy.client(), proxy.client())]

    def test_rping(self):
        for ends in self.ends():
            self.assertNotIn("mismatch", "".join(self.pair(lambda *end: rping(1, *end), *ends)))
        wire = self.running.report()["wire"]
        self.assertGreater(min(wire["sent_bytes"], wire["received_bytes"]), 2 * 10 * 5000)

    def test_perftest(self):
        for ends in self.ends():
            for program in ("ib_send_bw", "ib_write_bw", "ib_read_bw", "ib_atomic_bw"):
                said = proxied.unless_early(self.pair, partial(perftest, program, 1), *ends)
                self.assertRegex(said[1], r"(?m)^ *(65536|8) +50 ")

    def test_a_stream_through_the_smallest_rings(self):
        proxy, folder = self.proxy("--ring-size", "64K"), self.folder()
        finish_pair(*(self.start(proxy.client(), BUILD / "bin/wire_stream", role, folder, 4)
                      for role in ("receive", "send")), PATIENCE)

    def test_a_request_for_nobody_is_rejected(self):
        address, serving, calling = self.ends()[1]
        self.serve(serving, *rping(1, address, True))
        client = self.start(calling, *rping(2, address, False))
        client.wait_until(lambda: "nobody listens there" in client.output)

    def busy_pair(self, address, serving, calling):
        server = self.serve(serving, *rping(1, address, True, FOR_EVER))
        client = self.start(calling, *rping(1, address, False, FOR_EVER), "-v")
        client.wait_until(lambda: "ping data" in client.output, PATIENCE)
        return server, client

    def test_the_peer_of_a_killed_client_is_disconnected(self):
        for ends in self.ends()[::2]:
            server, client = self.busy_pair(*ends)
            os.kill(client.pid, signal.SIGKILL)
            server.wait_until(lambda server=server: "DISCONNECT EVENT" in server.output)
            server.stop()

    def test_a_killed_proxy_fails_its_clients_and_a_new_one_starts(self):
        proxy = self.proxy()
        sleeper = self.start(proxy.client("--log", "off"), BUILD / "bin/proxy_loss")
        sleeper.wait_until(lambda: "ready" in sleeper.output)
        busy = self.busy_pair("127.0.0.1", proxy.client(), proxy.client())
        os.kill(proxy.pid, signal.SIGKILL)
        self.assertEqual(sleeper.finish().splitlines(), [
            "ready", "1: Work Request Flushed Error", "2: Work Request Flushed Error", "port error",
            "local work queue catastrophic error", "local catastrophic error",
            "RDMA_CM_EVENT_DEVICE_REMOVAL", "down"])
        for program in busy:
            program.wait_until(lambda program=program: "every QP fails" in program.output)
            program.wait_until(lambda program=program: "DISCONNECT EVENT" in program.output)
        proxy.wait_until(lambda: proxy.status is not None)
        again = self.proxy(socket=proxy.socket)
        self.pair(lambda *end: rping(1, *end), "127.0.0.1", again.client(), again.client())

    def test_a_stopped_neighbour_causes_no_error_until_it_is_killed(self):
        proxy = self.proxy("--ring-size", "64K")
        said = self.start(proxy.client("--log", "off"), BUILD / "bin/proxy_neighbour").finish()
        self.assertEqual(said.splitlines(), ["success", "transport retry counter exceeded"])

    def test_a_group_too_many_is_refused_by_name(self):
        self.two_hosts()
        said = self.start(self.proxy().client(), BUILD / "bin/proxy_groups").finish()
        self.assertIn("net.ipv4.igmp_max_memberships", said)

    def test_a_stopped_proxy_holds_up_no_device_and_causes_no_error(self):
        proxy = self.proxy("--ring-size", "64K")
        client = self.start([ANYRDMA, "run", "--proxy", proxy.socket, "--log", "off", "--"],
                            BUILD / "bin/proxy_pause")
        client.wait_until(lambda: "ready" in client.output)
        os.kill(proxy.pid, signal.SIGSTOP)
        try:
            proxy.wait_until(lambda: all(
                "(stopped)" in path.read_text()
                for path in Path(f"/proc/{proxy.pid}/task").glob("*/status")))
            os.kill(client.pid, signal.SIGUSR1)
            client.wait_until(lambda: "posted" in client.output)
            time.sleep(0.5)  # past the QPs' time-outs, and the request's first retry
            # It is the device's thread that answers this.
            self.assertIn(str(client.pid), self.call(ANYRDMA, "stat", client.pid).stdout)
        finally:
            os.kill(proxy.pid, signal.SIGCONT)
        self.assertEqual(client.finish().splitlines(),
                         ["ready", "posted", "1: success", "2: success", "RDMA_CM_EVENT_REJECTED"])

    def test_32_clients_outlast_their_neighbours(self):
        _, far = self.two_hosts()
        proxy = self.proxy()
        proxy.report()

        def held():
            maps = Path(f"/proc/{proxy.pid}/maps").read_text()
            return len(os.listdir(f"/proc/{proxy.pid}/fd")), maps.count("anyrdma-rings")

        def sent():
            return {client["pid"]: client["counters"]["sent_bytes"]
                    for client in proxy.report()["clients"]}

        def await_traffic(programs):
            before = sent()
            proxy.wait_until(lambda: (now := sent()) and all(
                now.get(program.pid, 0) > before.get(program.pid, 0) + (2 << 20)
                for program in programs), PATIENCE)

        idle, streams = held(), []
        # 12 pairs of clients, and 8 clients whose peers are on another host.
        for receiving in [proxy.client(), proxy.client(), proxy.client(), direct(far), direct(far)] * 4:
            folder = self.folder()
            streams.append([folder, *(self.start(device, BUILD / "bin/wire_stream", role, folder, 0)
                                      for device, role in ((receiving, "receive"),
                                                           (proxy.client(), "send")))])
        await_traffic([sender for _, _, sender in streams])
        self.assertEqual(len(sent()), 32)

        victims, others = streams[:5], streams[5:]
        for (_, receiver, sender), harm in zip(victims, "RrSsS"):
            os.kill((receiver if harm in "Rr" else sender).pid,
                    signal.SIGKILL if harm.isupper() else signal.SIGSTOP)
        corruptor = self.start([], BUILD / "bin/proxy_ring_corruptor", proxy.socket)
        corruptor.wait_until(lambda: corruptor.output.count("dropped") >= 3, PATIENCE)
        await_traffic([sender for _, _, sender in others])
        self.assertFalse({victims[0][1].pid, victims[2][2].pid, victims[4][2].pid} & set(sent()))
        corruptor.stop()

        for _, *programs in victims:
            for program in programs:
                if program.status is None:
                    os.kill(program.pid, signal.SIGKILL)
        for folder, _, _ in others:
            (folder / "stop").touch()
        for _, receiver, sender in others:
            finish_pair(receiver, sender, PATIENCE)
        proxy.wait_until(lambda: held() <= idle and held()[1] == 0)
        self.assertGreaterEqual(proxy.report()["evicted_clients"], 3)


proxied.main()
