"""What a cluster's hosts are like, and that a cluster leaves nothing behind."""

import os
import signal
import socket
import subprocess
import time
import uuid
from pathlib import Path

import clusters
import harness
from harness import ANYRDMA, BUILD, SOURCE


class Hosts(clusters.TestCase):
    def test_each_host_is_a_machine_of_its_own(self):
        describe = ("hostname; cat /proc/sys/kernel/random/boot_id; ls /dev/shm; touch /dev/shm/x; "
                    "echo $(ls /sys/class/net); hostname -i; id -u; "
                    "cat /sys/class/infiniband/anyrdma1/{node_guid,ports/1/lid,ports/1/gids/0}")
        user = self.ordinary_user()
        lines = self.lines(
            f"for h in a b; do anyrdma cluster exec $h -- bash -c '{describe}'; done",
            "--hosts", "a,b", "--rails", 2, "--link-layer", "ib", before=user, cwd="/")
        first, second = lines[:8], lines[8:]
        uid = str(65534 if user else os.geteuid())
        self.assertEqual([first[0], *first[2:5], *first[6:]],
                         ["a", "eth0 eth1 lo", "10.91.0.1", uid, "0x101",
                          "0000:0000:0000:0000:0000:ffff:0a5b:0101"])
        self.assertEqual([second[0], second[3], second[6]], ["b", "10.91.0.2", "0x102"])
        own_boot_id = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        self.assertEqual(len({first[1], second[1], own_boot_id}), 3)
        self.assertNotEqual(first[5], second[5])

    def test_it_returns_the_commands_status(self):
        self.cluster("exit 7", status=7)
        self.cluster("kill -SEGV $$", status=128 + signal.SIGSEGV)
        self.call(ANYRDMA, "cluster", "run", "--", "no-such-program", status=127)
        self.assertEqual(self.cluster("cat", input="typed").stdout, "typed")

    def test_the_command_has_the_callers_folder_and_limits(self):
        folder = self.folder()
        self.assertEqual(
            self.lines("pwd; ulimit -Sn; ssh node2 ulimit -Sn; grep SigBlk /proc/self/status",
                       before=["prlimit", "--nofile=500:"], cwd=folder),
            [str(folder), "500", "500", "SigBlk:\t" + "0" * 16])

    def test_the_options_of_run_apply_to_every_host(self):
        self.assertEqual(
            self.lines("ssh node2 ls /sys/class/infiniband /sys/class/infiniband/mlx5_1/device/net",
                       "--imitate", "connectx-5", "--rails", 2),
            ["/sys/class/infiniband:", "mlx5_0", "mlx5_1", "",
             "/sys/class/infiniband/mlx5_1/device/net:", "eth1"])

    def test_run_inside_finds_the_cluster_whatever_its_environment(self):
        lines = self.lines(f"""
            anyrdma cluster down node1 --rail 1
            env -i {ANYRDMA} run --imitate connectx-5 --devices 2 -- \
                /bin/cat /sys/class/infiniband/mlx5_{{0,1}}/ports/1/state""", "--rails", 2)
        self.assertEqual(lines, ["4: ACTIVE", "1: DOWN"])

    def test_sandboxes_and_clusters_run_inside(self):
        self.assertEqual(self.lines("""
            unshare -Urpf --mount-proc sh -c 'echo $$'
            anyrdma cluster run --hosts a.example,b.example --rails 1 -- \
                ssh b 'hostname; ls /sys/class/infiniband'""", "--rails", 2,
                                    before=self.ordinary_user(), cwd="/"),
                         ["1", "b.example", "anyrdma0"])

    def test_nothing_reaches_the_machines_network(self):
        with socket.create_server(("127.0.0.1", 0)) as outside:
            port = outside.getsockname()[1]
            result = self.cluster(f"(: </dev/tcp/127.0.0.1/{port}) || ip route; "
                                  "grep ^hosts /etc/nsswitch.conf")
        self.assertIn("Connection refused", result.stderr)
        self.assertEqual([line.split()[:2] for line in result.stdout.splitlines()],
                         [["10.91.0.0/24", "dev"], ["hosts:", "files"]])

    def start_busy_cluster(self, then):
        """Returns it, and a word that its processes have on their command lines."""
        marker = f"1000.{uuid.uuid4().int % 10**12}"
        script = (f"ssh -f node2 'setsid sleep {marker}'; nohup sleep {marker} & "
                  f"anyrdma cluster pause node2; {then}; echo ready; read -r")
        cluster = subprocess.Popen([ANYRDMA, "cluster", "run", "--", "bash", "-c", script],
                                   stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True,
                                   env=harness.environment())
        self.enterContext(cluster)
        self.addCleanup(cluster.kill)
        self.assertEqual(cluster.stdout.readline(), "ready\n")
        self.assertGreater(len(clusters.processes_with(marker)), 2)
        self.assertFalse(Path("/dev/shm/.anyrdma-cluster").exists())
        return cluster, marker

    def test_nothing_is_left_when_the_command_ends(self):
        cluster, marker = self.start_busy_cluster(":")
        cluster.communicate("\n", timeout=60)
        self.assertEqual(clusters.processes_with(marker), [])

    def test_nothing_is_left_when_it_is_killed(self):
        cluster, marker = self.start_busy_cluster(":")
        cluster.kill()
        deadline = time.monotonic() + 60
        while clusters.processes_with(marker) and time.monotonic() < deadline:
            time.sleep(0.01)
        self.assertEqual(clusters.processes_with(marker), [])

    def test_signals_reach_the_command(self):
        cluster, _ = self.start_busy_cluster("trap 'exit 9' TERM")
        cluster.terminate()
        self.assertEqual(cluster.wait(60), 9)

    def test_the_most_hosts_all_answer(self):
        self.assertEqual(self.lines("""
            for n in {1..254}; do ! (: </dev/tcp/node$n/1) 2>&1; done | grep -c 'connect: .*refused'
            anyrdma cluster partition "$(echo node{1..127})"
            timeout 0.2 bash -c ': </dev/tcp/node254/1' || echo $?
            ssh node127 hostname""", "--hosts", 254), ["254", "124", "node127"])

    def test_a_system_that_refuses_namespaces_is_told_what_helps(self):
        # A process whose user is not mapped may make no user namespace.
        result = self.cluster("true", before=["unshare", "-U"], status=1)
        self.assertIn("apparmor_restrict_unprivileged_userns=0", result.stderr)
        self.assertIn("--security-opt seccomp=unconfined", result.stderr)
        few = ["unshare", "-Ur", "sh", "-c",
               'echo 3 >/proc/sys/user/max_net_namespaces; exec "$@"', "-"]
        self.assertIn("sysctl user",
                      self.cluster("true", "--hosts", 5, before=few, status=1).stderr)
        self.assertIn("ulimit -Hn", self.cluster("true", "--hosts", 30, status=1,
                                                 before=["prlimit", "--nofile=100"]).stderr)

    def test_the_example_survives_its_failures(self):
        result = self.call(*self.ordinary_user(), ANYRDMA, "cluster", "run", "--hosts",
                           "client,a,b,c", "--", SOURCE / "examples/replica_failures.sh",
                           BUILD / "examples/replica", cwd="/")
        self.assertEqual([line.split(": ")[1] for line in result.stdout.splitlines()],
                         ["first", "refused", "second", "second"])


harness.main()
