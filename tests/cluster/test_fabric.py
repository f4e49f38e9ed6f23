"""`anyrdma run --fabric`, between processes that are as far apart as containers."""

import json
import os
import signal
import stat

import clusters
import harness
import hosts
from harness import ANYRDMA

NO_CAPABILITIES = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"]
SERVER = ["rping", "-s", "-P", "-S", 60000]


def end(container):
    """The first process of a PID namespace ignores SIGTERM."""
    if container.status is None:
        os.killpg(container.pid, signal.SIGKILL)
    container.stop()


class Fabric(clusters.TestCase):
    def setUp(self):
        super().setUp()
        self.need("rping")
        # Far longer than a socket's path may be.
        self.fabric = self.open_folder() / ("a long name " * 12)

    def container(self, name, *command, enter=("unshare", "-Urn"), drop=NO_CAPABILITIES,
                  options=()):
        """With a name, processes and /dev/shm of its own, and by default no network."""
        prepare = 'hostname "$0" && mount -t tmpfs none /dev/shm && exec "$@"'
        return [*enter, "unshare", "-uipfm", "--mount-proc", "--kill-child", "sh", "-c", prepare,
                name, *drop, ANYRDMA, "run", "--fabric", self.fabric, "--log", "info", *options,
                "--", *command]

    def start(self, words):
        container = self.enterContext(hosts.Process(words, env=harness.environment()))
        self.addCleanup(end, container)
        return container

    def serve(self, name="server", **more):
        server = self.start(self.container(name, *SERVER, **more))
        server.wait_until(lambda: "listening on" in server.output)
        return server

    def control(self, *words, **more):
        return self.call(ANYRDMA, "cluster", *words, "--fabric", self.fabric, **more)

    def status(self):
        return json.loads(self.control("status", "--json").stdout)

    def ping(self, address, options=(), **more):
        """Returns the client's counters. rping's status is 0 even if its server has failed."""
        counters = self.open_folder() / "counters"
        self.start(self.container("client", "rping", "-c", "-a", address, "-C", 20, "-S", 60000,
                                  "-V", options=[*options, "--counters-file", counters],
                                  **more)).finish()
        counted = json.loads(counters.read_text())["counters"]
        self.assertEqual(counted["received_messages"], 40)
        return counted

    def test_containers_without_a_network_meet(self):
        self.serve()
        (server,) = self.status()["hosts"]
        self.assertEqual((server["name"], server["ports"][0]["addresses"]),
                         ("server", ["198.18.0.1"]))
        self.ping("198.18.0.1")
        self.ping("198.18.0.1")
        self.assertEqual([(host["name"], host["state"]) for host in self.status()["hosts"]],
                         [("server", "running"), ("client", "idle")])

    def test_containers_meet_at_their_own_addresses_and_send_no_packets(self):
        if not PRIVATE:
            self.skipTest("this user may not make a network namespace")
        first, second = self.enterContext(hosts.two_hosts())
        counters = self.open_folder() / "counters"
        # The client is first, and the server's host is yet to join.
        client = self.start(self.container(
            "client", "rping", "-c", "-a", first.address, "-C", 20, "-V", enter=second.enter,
            options=["--counters-file", counters]))
        client.wait_until(lambda: (self.fabric / "anyrdma/claims.1").exists())
        self.serve(enter=first.enter)
        client.finish()
        counted = json.loads(counters.read_text())["counters"]
        self.assertEqual((counted["sent_requests"], counted["wire_requests"]), (40, 0))

    def test_with_net_a_host_outside_the_fabric_is_reached_by_packets(self):
        if not PRIVATE:
            self.skipTest("this user may not make a network namespace")
        inside, outside = self.enterContext(hosts.two_hosts())
        server = self.start([*outside.enter, ANYRDMA, "run", "--net", "--log", "info", "--",
                             *SERVER])
        server.wait_until(lambda: "listening on" in server.output)
        counted = self.ping(outside.address, ["--net"], enter=inside.enter)
        self.assertEqual(counted["wire_requests"], 40)

    def test_a_partition_outlasts_the_container(self):
        self.serve()
        client = self.start(self.container("client", "rping", "-c", "-a", "198.18.0.1"))
        client.wait_until(
            lambda: "RTS" in self.call(ANYRDMA, "stat", "--fabric", self.fabric).stdout)
        self.control("partition", "client", "server")
        self.control("down", "server")
        self.assertEqual(self.status()["hosts"][0]["ports"][0]["state"], "down")
        self.control("up", "server")
        end(client)

        again = self.start(self.container("client", "rping", "-c", "-a", "198.18.0.1", "-C", 1,
                                          options=["--log", "debug"]))
        again.wait_until(lambda: again.output.count("sent REQ") >= 2)
        self.assertNotIn("received", again.output)
        cuts = [(cut["from"], cut["to"], cut["rdma_only"]) for cut in self.status()["cuts"]]
        self.assertEqual(cuts, [("server", ["client"], True), ("client", ["server"], True)])
        self.control("heal")
        again.finish()

    def test_a_container_that_starts_again_has_only_its_new_address(self):
        self.need("ibv_devinfo")
        for number in range(1, 9):
            address = f'ip link set lo up; ip address add 10.5.0.{number}/32 dev lo; exec "$@"'
            self.call(*self.container("db", "ibv_devinfo",
                                      enter=["unshare", "-Urn", "sh", "-ec", address, "-"]))
            self.assertEqual(self.status()["hosts"][0]["ports"][0]["addresses"],
                             [f"10.5.0.{number}"])

    def test_down_reaches_a_container_that_has_no_interface(self):
        self.need("ibv_asyncwatch")
        watcher = self.start(self.container("lonely", "ibv_asyncwatch"))
        watcher.wait_until(lambda: "async event FD" in watcher.output)
        self.control("down", "lonely")
        watcher.wait_until(lambda: "IBV_EVENT_PORT_ERR" in watcher.output)
        self.control("up", "lonely")
        watcher.wait_until(lambda: "IBV_EVENT_PORT_ACTIVE" in watcher.output)

    def test_the_folder_says_who_may_join(self):
        if os.geteuid() or not self.ordinary_user():
            self.skipTest("only root can be several users")

        def user(number):
            return {"enter": ["unshare", "-n"],
                    "drop": ["setpriv", f"--reuid={number}", f"--regid={number}",
                             f"--groups={4000 + number // 2}", "--pdeathsig=keep"]}

        self.fabric.mkdir()
        os.chown(self.fabric, 0, 4000 + 500)
        self.fabric.chmod(0o775)
        self.serve(**user(1000))
        self.ping("198.18.0.1", **user(1001))
        refused = self.call(*self.container("outsider", "true", **user(1002)), status=2)
        self.assertIn("Permission denied", refused.stderr)

    def test_a_new_folder_is_private(self):
        self.call(*self.container("only", "true"))
        for folder in (self.fabric, self.fabric / "anyrdma"):
            self.assertEqual(stat.S_IMODE(folder.stat().st_mode), 0o700)

    def test_hosts_that_are_gone_make_room(self):
        self.serve()
        self.call("unshare", "-Uru", "sh", "-ec", """
            for n in $(seq 260); do hostname h$n; unshare -n "$0" run --fabric "$1" -- true; done
            """, ANYRDMA, self.fabric)
        names = [host["name"] for host in self.status()["hosts"]]
        self.assertEqual((len(names), names[0], "h260" in names), (254, "server", True))
        self.ping("198.18.0.1")

    def test_mistakes_are_named(self):
        self.assertIn("no program has joined", self.control("status", status=1).stderr)
        self.serve("twin")
        self.assertIn("has a host named twin already",
                      self.call(*self.container("twin", "true"), status=2).stderr)
        self.assertIn("no host 'other'; the fabric has twin",
                      self.control("down", "other", status=2).stderr)
        self.assertIn("--proxy cannot be used", self.call(
            *self.container("a", "true", options=["--proxy", "x"]), status=2).stderr)
        self.fabric = self.folder()
        (self.fabric / "anyrdma").mkdir()
        (self.fabric / "anyrdma/state").write_text("damaged")
        self.assertIn("damaged, or of another release",
                      self.call(*self.container("a", "true"), status=2).stderr)


PRIVATE = hosts.enter_private_network(own_tmp=False)
harness.main()
