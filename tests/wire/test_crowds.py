"""Many QPs and processes on the wire, of which some are stopped or killed."""

import os
import signal
import socket

import hosts
import wired


class Crowds(wired.TestCase):
    def crowd(self, scene):
        self.options = ("--link", "wire", "--log", "off")
        self.finish(self.start([self.install("bin/wire_crowd"), scene]))

    def neighbour(self):
        process = self.start(["stdbuf", "-oL", "ibv_asyncwatch"], self.server_host)
        self.addCleanup(self.kill, process)
        process.wait_until(lambda: "async event FD" in process.output)
        return process

    def kill(self, process):
        if process.status is None:
            os.kill(process.pid, signal.SIGKILL)
        process.wait_until(lambda: process.status is not None)

    def stopped_neighbours(self, count):
        neighbours = [self.neighbour() for _ in range(count)]
        for process in neighbours:
            os.kill(process.pid, signal.SIGSTOP)
        return neighbours

    def test_a_stopped_peer_is_awaited_and_a_dead_one_is_not(self):
        self.crowd("pause")

    def test_hundreds_keep_their_seats_among_stopped_and_dying_neighbours(self):
        self.crowd("seats")

    def test_a_far_responder_notices_that_it_was_moved(self):
        self.connect_hosts()
        neighbours = self.stopped_neighbours(12)
        stream = wired.Stream(self).await_progress()
        self.kill(neighbours[0])
        stream.await_progress().await_progress().finish()

    def test_connections_do_not_pass_through_stopped_neighbours(self):
        self.connect_hosts()
        self.stopped_neighbours(12)
        port = hosts.free_port()
        common = ["-C", 3, "-a", self.server_host.address, "-p", port]
        server = self.serve(["rping", "-s", *common], port, rdma_cm=True)
        client = self.start(["rping", "-c", *common], self.client_host, {"ANYRDMA_LOG": "debug"})
        hosts.finish_pair(server, client, wired.PATIENCE)
        self.assertEqual(client.output.count("sent REQ"), 1)

    def test_a_far_sender_is_told_of_an_overflow(self):
        near, far = self.connect_hosts()
        port = hosts.free_port()
        command = ["ib_write_bw", "-F", "-p", port, "-q", 2, "-n", 50, "-u", 18, "-x", 0]
        server = self.serve(command, port)
        os.kill(server.pid, signal.SIGSTOP)
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sender:
            for _ in range(1000):
                sender.sendto(bytes(60000), (near.address, 4791))
        os.kill(server.pid, signal.SIGCONT)
        client = self.start([*command, near.address], far)
        hosts.finish_pair(server, client, wired.PATIENCE)
        self.assertGreater(client.counted["received_cnps"], 0)

    def test_a_slow_link_holds_senders_back_and_loses_nothing(self):
        self.need("tc")
        _, far = self.connect_hosts()
        shaper = self.call(*far.enter, "tc", "qdisc", "add", "dev", far.interface, "root", "tbf",
                           "rate", "400mbit", "burst", "128k", "limit", "64m", status=None)
        if shaper.returncode:
            self.skipTest(f"tc cannot shape here: {shaper.stderr.strip()}")
        port = hosts.free_port()
        # More than any socket holds, posted at once: the progress thread sends most of it.
        command = ["ib_write_bw", "-F", "-p", port, "-c", "UC", "-s", 1 << 20, "-n", 32, "-x", 0]
        _, client = self.pair(command, [*command, self.server_host.address], port)
        self.assertGreaterEqual(client.counted["sent_packets"], 32 * 1024)
        self.assertEqual(client.counted["unsent_packets"], 0)


if __name__ == "__main__":
    wired.main()
