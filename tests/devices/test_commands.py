"""The options that make devices, and what commands and stock programs see of them."""

import json
import re

import harness
from harness import ANYRDMA
from hosts import LOOPBACK, Process, enter_private_network, finish_pair, two_rails

PORT = 7174


class Commands(harness.TestCase):
    def rails(self):
        if not PRIVATE:
            self.skipTest("this user may not make a network namespace")
        return self.enterContext(two_rails())

    def gids(self, *options):
        """Each device's table, as a list in which a GID of RoCE v1 is marked."""
        tables = {}
        shown = self.call(ANYRDMA, "run", *options, "--", "ibv_devinfo", "-v").stdout
        for line in shown.splitlines():
            if line.startswith("hca_id"):
                table = tables[line.split()[1]] = []
            elif found := re.search(r"GID\[ *(\d+)\]:\s*(?:::ffff:)?(\S+), RoCE (v.)", line):
                self.assertEqual(int(found[1]), len(table))
                table.append(found[2] if found[3] == "v2" else "v1")
        return tables

    def start(self, host, options, *command):
        return self.enterContext(Process(
            [*host.enter, ANYRDMA, "run", "--log", "info", *options, "--", *command],
            harness.environment()))

    def rping_server(self, host, options, address):
        server = self.start(host, options, "rping", "-s", "-V", "-C", 3, "-p", PORT, "-a", address)
        server.wait_until(lambda: "listening on" in server.output)
        return server

    def rping_client(self, host, options, address):
        return self.start(host, options, "rping", "-c", "-V", "-C", 3, "-p", PORT, "-a", address)

    def test_names(self):
        for options, names in (
                (["--devices", "16"], [f"anyrdma{i}" for i in range(16)]),
                (["--device", "b", "--device", "a=lo"], ["b", "a"]),
                (["--device", " b , a = lo "], ["b", "a"]),
                (["--devices", "3", "--device", "anyrdma1=lo", "--device", "x"],
                 ["x", "anyrdma1", "anyrdma2"])):
            listed = self.call(ANYRDMA, "run", *options, "--", "ibv_devices").stdout.split()[5:]
            self.assertEqual(listed[::2], names)
            self.assertEqual(len(set(listed[1::2])), len(names))

    def test_bad_options_are_refused(self):
        for options, cause in (
                (["--devices", "0"], "from 1 to 16"),
                (["--devices", "17"], "from 1 to 16"),
                ([f"--device=d{i}" for i in range(17)], "more than 16 devices"),
                (["--devices", "1", "--net=a", "--net=b"], "name 2 devices, but --devices is 1"),
                (["--device", "a=x", "--device", "a=y"], "names a twice"),
                (["--device", "a=x", "--device", "b=x"], "cannot both have the interface x"),
                (["--device", "a="], "needs an interface"),
                (["--device", "=lo"], "invalid name ''"),
                (["--device", "../a"], "invalid name '../a'"),
                (["--device", 'a"'], "invalid name"),
                (["--device", "a" * 64], "up to 63"),
                (["--device", "a=" + "x" * 16], "cannot be the name of an interface"),
                (["--devices", "2", "--proxy", "socket"], "--proxy serves one device"),
                (["--fault", "port_down:device=anyrdma1"], "the name of a device: anyrdma0"),
                (["--fault", "drop:peer=fe80::1"], "an IPv6 address in brackets"),
                (["--fault", "reg_mr:peer=10.0.0.1"], "reg_mr has no setting 'peer'")):
            self.assertIn(cause, self.call(ANYRDMA, "run", *options, "--", "true", status=2).stderr)

    def test_a_bad_variable_keeps_the_device_closed(self):
        result = self.with_device("env", "ANYRDMA_DEVICE=a;a", "ibv_devinfo", status=None)
        self.assertIn("names a twice", result.stderr)
        self.assertNotEqual(result.returncode, 0)
        result = self.call(ANYRDMA, "run", "--device=a=absent0", "--", "ibv_devinfo", status=None)
        self.assertIn("'absent0', which does not exist", result.stderr)

    def test_gids_are_shared_out(self):
        self.rails()
        self.assertEqual(self.gids("--net=rail1", "--net=rail0", "--net=rail1"),
                         {"anyrdma0": ["10.78.1.1"], "anyrdma1": ["10.78.0.1"]})
        self.assertEqual(self.gids("--device", "a", "--net=rail1"), {"a": ["10.78.1.1"]})
        kept_in = self.gids("--devices", "2", "--device", "anyrdma1=rail1", "--net=rail1")
        self.assertEqual(set(kept_in["anyrdma0"]) - {"::1"}, {"127.0.0.1"})
        untied = self.gids("--devices", "3", "--device", "anyrdma1=rail1")
        self.assertEqual(untied["anyrdma0"][:3], ["10.77.1.1", "10.78.0.1", "127.0.0.1"])
        self.assertEqual((untied["anyrdma1"], untied["anyrdma2"]), (["10.78.1.1"], ["127.47.91.2"]))
        self.assertEqual(self.gids("--devices", "2", "--net")["anyrdma1"],
                         ["10.77.1.1", "10.78.0.1", "10.78.1.1", "127.47.91.1"])

    def test_each_port_has_the_mtu_of_its_own_interfaces(self):
        near, _ = self.rails()
        for interface in ("near0", "rail0"):
            near[0].call("ip", "link", "set", interface, "mtu", 9000)
        shown = self.call(ANYRDMA, "run", "--devices", "2", "--device", "anyrdma1=rail1", "--net",
                          "--", "ibv_devinfo").stdout
        self.assertEqual(re.findall(r"active_mtu:\s*(\d+)", shown), ["4096", "1024"])

    def test_gids_are_laid_out_as_on_a_connectx(self):
        near, _ = self.rails()
        near[1].call("ip", "address", "add", "fe80::5/64", "dev", "rail1", "nodad")
        tables = self.gids("--imitate", "connectx-5", "--net=rail0", "--net=rail1")
        self.assertEqual(tables["mlx5_1"], ["v1", "fe80::5", "v1", "10.78.1.1"])
        self.assertRegex(" ".join(tables["mlx5_0"]), r"^v1 fe80::2\S+ v1 10.78.0.1$")

    def test_each_gid_of_a_connectx_works_within_the_host(self):
        self.rails()
        for link in ("auto", "wire"):
            for index in range(4):
                options = ["--imitate", "connectx-5", "--devices", "2", "--link", link]
                command = ["ibv_rc_pingpong", "-n", 10, "-c", "-g", index, "-p", PORT + index, "-d"]
                server = self.start(LOOPBACK, options, *command, "mlx5_1")
                server.wait_until(lambda: server.listens(PORT + index))
                finish_pair(server, self.start(LOOPBACK, options, *command, "mlx5_0", "127.0.0.1"))

    def test_processes_with_other_devices_meet(self):
        self.rails()
        for server, address, client in (
                (["--device", "a=rail0"], "10.78.0.1", ["--device", "b=rail1"]),
                (["--device", "a=absent0", "--device", "b=rail0"], "10.78.0.1", []),
                (["--devices", "2"], "127.47.91.1", []),
                (["--devices", "2", "--link", "wire"], "127.47.91.1", ["--link", "wire"])):
            finish_pair(self.rping_server(LOOPBACK, server, address),
                        self.rping_client(LOOPBACK, client, address))

    def test_the_route_chooses_the_rail_to_another_host(self):
        """Each rail has a server of its own on the one port, so requests reach the wrong one."""
        near, far = self.rails()
        counters = self.folder() / "counters"
        options = ["--net=rail0", "--net=rail1", "--counters-file", counters]
        servers = [self.rping_server(end, [f"--net={end.interface}"], end.address) for end in far]
        for rail, end in enumerate(far):
            self.rping_client(near[0], options, end.address).finish()
            lines = [json.loads(line) for line in counters.read_text().splitlines()[-2:]]
            self.assertEqual({line["device"]: line["counters"]["sent_requests"] for line in lines},
                             {f"anyrdma{rail}": 6, f"anyrdma{1 - rail}": 0})
        for server in servers:
            server.finish()

    def test_a_listener_takes_nothing_by_an_interface_that_has_no_device(self):
        near, far = self.rails()
        server = self.rping_server(far[0], ["--net=rail0"], "0.0.0.0")
        with self.rping_client(near[0], ["--net", "--log", "debug"], far[1].address) as client:
            client.wait_until(lambda: client.output.count("sent REQ") > 1)
            self.assertNotIn("received", client.output)
        finish_pair(server, self.rping_client(near[0], ["--net"], far[0].address))

    def test_untied_devices_reach_another_host(self):
        near, far = self.rails()
        options = ["--devices", "2", "--net"]
        command = ["ibv_rc_pingpong", "-n", 10, "-c", "-g", 0, "-p", PORT, "-d", "anyrdma1"]
        server = self.start(far[0], options, *command)
        server.wait_until(lambda: server.listens(PORT))
        finish_pair(server, self.start(near[0], options, *command, far[0].address))

    def test_stat_and_inject_see_each_device(self):
        self.rails()
        server = self.rping_server(LOOPBACK, ["--devices", "11"], "0.0.0.0")
        stats = json.loads(self.call(ANYRDMA, "stat", "--json", server.pid).stdout)
        self.assertEqual([(entry["pid"], entry["device"]) for entry in stats["processes"]],
                         [(server.pid, f"anyrdma{i}") for i in range(11)])
        self.assertRegex(self.call(ANYRDMA, "stat").stdout, r"rping: sent .* on anyrdma10\n")
        refusal = self.call(ANYRDMA, "inject", server.pid, "device_fatal;drop:device=b", status=1)
        self.assertIn("invalid value 'b' for device", refusal.stderr)
        finish_pair(server, self.rping_client(LOOPBACK, [], "127.47.91.10"))


PRIVATE = enter_private_network()
harness.main()
