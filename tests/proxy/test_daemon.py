"""A daemon's habits: the lock, stopping, status, access, limits and idleness."""

import os
import shutil
import signal
import socket
import stat
import time

import proxied
from harness import ANYRDMA, BUILD
from proxied import rping

NOBODY = 65534


class Daemon(proxied.TestCase):
    def command(self, path, *words, **options):
        return self.call(ANYRDMA, "proxy", "--socket", path, *words, **options)

    def refusal(self, device):
        return self.call(*device, "ibv_devinfo", status=None).stderr

    def test_it_stops_cleanly(self):
        for stop in (lambda proxy: os.kill(proxy.pid, signal.SIGTERM),
                     lambda proxy: self.command(proxy.socket, "--stop")):
            folder = self.folder()
            proxy = self.proxy(socket=folder / "socket")
            self.assertEqual(stat.S_IMODE(proxy.socket.stat().st_mode), 0o600)
            self.assertIn("already runs", self.command(proxy.socket, status=1).stderr)
            stop(proxy)
            proxy.finish()
            self.assertEqual(list(folder.iterdir()), [])
        self.assertIn("no proxy listens", self.command(proxy.socket, "--stop", status=1).stderr)
        self.assertIn("no proxy listens", self.refusal(proxy.client()))

    def test_it_leaves_other_files_alone(self):
        path = self.folder() / "notes"
        path.write_text("mine")
        self.assertIn("is not a socket", self.command(path, status=1).stderr)
        self.assertEqual(path.read_text(), "mine")
        with socket.socket(socket.AF_UNIX) as other:
            other.bind(f"{path}2")
            other.listen()
            self.assertIn("another program listens", self.command(f"{path}2", status=1).stderr)

    def test_background(self):
        self.need_private_network()
        folder = self.folder()
        self.command(folder / "socket", "--background", "--log-file", folder / "log")
        try:
            self.assertIn("clients: none", self.command(folder / "socket", "--status").stdout)
        finally:
            self.command(folder / "socket", "--stop")
        self.assertIn("listening on", (folder / "log").read_text())

    def test_background_lets_go_of_standard_error(self):
        self.need_private_network()
        path = self.folder() / "socket"
        # The call reads both outputs to their end.
        self.assertEqual(self.command(path, "--background").stderr, "")
        try:
            self.assertIn("already runs", self.command(path, "--background", status=1).stderr)
        finally:
            self.command(path, "--stop")
        self.assertIn("listening on", path.with_suffix(".log").read_text())

    def test_background_reports_a_failure_after_the_fork(self):
        self.need_private_network()
        folder = self.folder()
        said = self.call("prlimit", "--nofile=11", ANYRDMA, "proxy", "--socket", folder / "socket",
                         "--background", status=1).stderr
        self.assertRegex(said, "cannot start its threads.*ulimit -n")
        self.assertFalse((folder / "socket").exists())

    def test_a_lack_of_descriptors_refuses_a_client_by_name(self):
        proxy = self.proxy(before=["prlimit", "--nofile=42"])
        self.assertIn("leaves descriptors for only 1 clients", proxy.output)
        # Callers that say nothing must not keep out one that does.
        for _ in range(24):
            self.stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)).connect(
                str(proxy.socket))
        self.serve(proxy.client(), *rping(1, "127.0.0.1", True))
        self.assertRegex(self.refusal(proxy.client()), "its 42 descriptors.*ulimit -n")
        self.assertEqual(len(proxy.report()["clients"]), 1)

    def test_devices_open_with_the_first_client_and_close_with_the_last(self):
        near, _ = self.two_hosts()
        proxy = self.proxy()
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as holder:
            holder.bind((near.address, 4791))
            self.assertIn("cannot open UDP port 4791", self.refusal(proxy.client()))
        servers = [self.serve(proxy.client(*options), *rping(port, near.address, True))
                   for port, options in enumerate(([], [], [f"--net={near.interface}"]), 1)]
        report = proxy.report()
        self.assertEqual([(device["name"], device["clients"]) for device in report["devices"]],
                         [("all", 2), (near.interface, 1)])
        self.assertEqual(report["devices"][1]["gids"], [f"::ffff:{near.address}"])
        self.assertEqual([client["pid"] for client in report["clients"]],
                         [server.pid for server in servers])
        self.assertIn("no interface 'absent0'", self.refusal(proxy.client("--net=absent0")))
        for server in servers:
            server.stop()
        proxy.wait_until(lambda: not proxy.report()["devices"])
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as holder:
            holder.bind((near.address, 4791))

    def test_clients_follow_the_hosts_addresses(self):
        near, _ = self.two_hosts()
        proxy = self.proxy("--interface", near.interface)
        watcher = self.start(proxy.client(), "ibv_asyncwatch")
        watcher.wait_until(lambda: "async event FD" in watcher.output)
        near.call("ip", "address", "add", "10.77.1.9/24", "dev", near.interface)
        watcher.wait_until(lambda: "GID_CHANGE" in watcher.output)
        said = self.call(*proxy.client(), "ibv_devinfo", "-v").stdout
        self.assertIn("::ffff:10.77.1.9", said)
        self.assertNotIn("127.0.0.1", said)
        self.assertIn("near0 alone", self.refusal(proxy.client("--net=lo")))

    def test_limits(self):
        proxy = self.proxy("--max-clients", 1, "--max-qps", 5)
        self.assertRegex(self.call(*proxy.client(), "ibv_devinfo", "-v").stdout, r"max_qp:\s+5\n")
        proxy.wait_until(lambda: not proxy.report()["clients"])
        self.serve(proxy.client(), *rping(1, "127.0.0.1", True))
        self.assertIn("it has 1 clients, which is its max-clients", self.refusal(proxy.client()))

    def test_other_users(self):
        become = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
        if os.geteuid() or self.call(*become, "true", status=None).returncode:
            self.skipTest("only root can become another user")
        home = self.folder()
        home.chmod(0o755)
        for name in ("bin/anyrdma", "lib/libanyrdma-preload.so", "libexec/anyrdma/anyrdma-proxy"):
            (home / name).parent.mkdir(parents=True)
            shutil.copy(BUILD / name, home / name)
        self.call("chmod", "-R", "a+rX", home)
        anyrdma, path = [*become, home / "bin/anyrdma"], home / "socket"
        device = [*anyrdma, "run", "--proxy", path, "--"]
        for options, message in (([], "Permission denied"), (["--users", 7], "not among its users")):
            with self.proxy(*options, socket=path):
                self.assertIn(message, self.refusal(device))
        for options in (["--users", f"7,{NOBODY}"], ["--socket-mode", "666"]):
            with self.proxy(*options, socket=path):
                self.call(*device, "ibv_devinfo")
                for action in ("--stop", "--status"):
                    said = self.call(*anyrdma, "proxy", "--socket", path, action, status=1).stderr
                    self.assertIn("for its owner and root", said)

    def test_an_idle_proxy_sleeps(self):
        proxy = self.proxy()
        self.serve(proxy.client(), *rping(1, "127.0.0.1", True), "-P")
        self.start(proxy.client(), *rping(1, "127.0.0.1", False)).finish()
        before = proxy.report()["threads"]
        time.sleep(2)
        used = sum(now["cpu_time_us"] - then["cpu_time_us"]
                   for then, now in zip(before, proxy.report()["threads"]))
        self.assertLess(used, 20000)


proxied.main()
