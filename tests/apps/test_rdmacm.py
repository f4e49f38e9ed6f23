"""The programs of rdmacm-utils."""

import random

import drivers
import hosts
import stock

HERE = "127.0.0.1"


class Rdmacm(drivers.TestCase):
    def example(self, server, client, *arguments):
        port = hosts.free_port()
        return self.pair([server, "-p", port, *arguments],
                         [client, "-p", port, "-s", HERE, *arguments], port, rdma_cm=True)

    def test_rping(self):
        self.rping()
        self.rping("-q")

    def test_rping_ipv6(self):
        if "::1" not in self.call("ip", "-6", "address", "show", "lo").stdout:
            self.skipTest("this machine has no IPv6")
        self.rping(address="::1")

    def test_rping_persistent(self):
        port = hosts.free_port()
        common = ["-V", "-a", HERE, "-p", port]
        server = self.serve(["rping", "-s", "-P", *common], port, rdma_cm=True)
        for _ in range(4):
            client = self.finish(self.start(["rping", "-c", "-C", 20, *common]))
            self.assert_counted(client, received_messages=2 * 20)
        self.assertIsNone(server.status)

    def test_ucmatose(self):
        for extra in ([], ["-m"]):
            for end in self.example("ucmatose", "ucmatose", "-c", 8, "-C", 20, "-S", 3000, *extra):
                self.assertIn("return status 0", end.output)
                self.assert_counted(end, received_bytes=8 * 20 * 3000)

    def test_udaddy(self):
        self.need_private_network()  # its port is fixed
        arguments = ["udaddy", "-c", 4, "-C", 20, "-S", 500]
        for end in self.pair(arguments, [*arguments, "-s", HERE], 7174, rdma_cm=True):
            self.assert_counted(end, received_bytes=4 * 20 * 500)

    def test_mckey(self):
        self.not_under_chaos("mckey destroys its QP without waiting for its sends")
        self.use_interface()
        command = ["stdbuf", "-oL", "mckey", "-m", "239.1.2.3", "-b", self.server_host.address,
                   "-C", 20]
        receivers = [self.start(command) for _ in range(2)]
        for receiver in receivers:
            receiver.wait_until(lambda: "joined" in receiver.output)
        self.finish(self.start([*command, "-s"]))
        for receiver in receivers:
            self.assert_counted(self.finish(receiver), received_messages=20)

    def test_rdma_server(self):
        for end in self.example("rdma_server", "rdma_client"):
            self.assertIn("end 0", end.output)
            self.assert_counted(end, received_bytes=16)

    def test_rdma_xserver(self):
        self.not_under_chaos("rdma_xclient sends inline data that it has not asked room for")
        for kind in ("r", "x"):
            server, _ = self.example("rdma_xserver", "rdma_xclient", "-c", kind)
            self.assert_counted(server, received_bytes=16)

    def stream(self, program, *modes):
        tests = [word for mode in ("v", *modes) for word in ("-T", mode)]
        for end in self.example(program, program, "-S", 70001, "-C", 10, "-I", 5, *tests):
            self.assertNotIn("fail", end.output)
            self.assert_counted(end, sent_bytes=70001 * 10 * 4)

    def test_rstream(self):
        for mode in ("b", "n"):
            self.stream("rstream", mode)

    def test_riostream(self):
        for mode in ("b", "n"):
            self.stream("riostream", mode)

    def test_rcopy(self):
        data, port = random.Random(1).randbytes(3_000_001), hosts.free_port()
        self.serve(["rcopy", "-p", port], port, rdma_cm=True)
        copy = self.home / "copy"
        client = self.start(["rcopy", self.write("original", data), f"{HERE}:{copy}", "-p", port])
        self.assert_counted(self.finish(client), sent_bytes=len(data) * 9 // 10)
        self.assertTrue(copy.read_bytes() == data)


if __name__ == "__main__":
    stock.main()
