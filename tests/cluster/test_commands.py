"""The subcommands of `anyrdma cluster`, its `ssh`, and the other commands inside a cluster."""

import json
import os
import signal

import clusters
import harness
from harness import ANYRDMA

# Prints whether a datagram gets from one host to another's address.
PROBE = """
probe() {
    exec {fd}< <(anyrdma cluster exec $2 -- python3 -c '
import socket, sys
inbox = socket.socket(type=socket.SOCK_DGRAM)
inbox.bind(("", 5009))
print(flush=True)
print(inbox.recv(9).decode())')
    read -r -u $fd
    anyrdma cluster exec $1 -- bash -c "echo -n yes >/dev/udp/$2$3/5009" || true
    sleep 0.1
    anyrdma cluster exec $2 -- bash -c "echo -n no >/dev/udp/127.0.0.1/5009"
    cat <&$fd
}
"""
# Starts a pair that goes on until the cluster ends.
TRAFFIC = """
until_listed() { until anyrdma stat | grep -q "$1"; do sleep 0.02; done; }
ssh -f node2 rping -s -P >/dev/null 2>&1
until_listed '^node2: .* rping'
until rping -c -a node2 -C 1 >/dev/null 2>&1; do :; done
rping -c -a node2 >/dev/null 2>said & client=$!
until anyrdma stat | grep -A1 RTS | grep -q 'to node2: .* at ::ffff:10.91.0.2'; do sleep 0.02; done
"""


class Failures(clusters.TestCase):
    def status_after(self, script, *options):
        return json.loads(self.cluster(f"{script}; anyrdma cluster status --json", *options).stdout)

    def test_partitions_cut_ip_as_asked(self):
        self.assertEqual(self.lines(PROBE + """
            anyrdma cluster partition a,b c
            probe a c; probe c b; probe a b; probe d c
            anyrdma cluster heal
            anyrdma cluster partition --one-way a b
            probe a b; probe b a
            anyrdma cluster heal
            anyrdma cluster partition a --rail 1
            probe a b; probe a b -rail1
            anyrdma cluster heal
            anyrdma cluster partition a b --rdma-only
            probe a b""", "--hosts", "a,b,c,d", "--rails", 2), [
            "no", "no", "yes", "yes", "no", "yes", "yes", "no", "yes"])

    def test_down_takes_the_carrier_and_outlasts_a_restart(self):
        self.assertEqual(self.lines(PROBE + """
            show() { anyrdma cluster exec node2 -- sh -c \
                'echo $(cat /sys/class/net/eth?/operstate /sys/class/infiniband/*/ports/1/state)'; }
            anyrdma cluster down node2 --rail 1
            show; probe node1 node2; probe node1 node2 -rail1
            anyrdma cluster restart node2
            show
            anyrdma cluster up node2
            show; probe node1 node2 -rail1""", "--rails", 2), [
            "up down 4: ACTIVE 1: DOWN", "yes", "no", "up down 4: ACTIVE 1: DOWN",
            "up up 4: ACTIVE 4: ACTIVE", "yes"])

    def test_a_crash_sends_nothing_and_a_restart_forgets_all(self):
        result = self.cluster("""
            identity='cat /proc/sys/kernel/random/boot_id /sys/class/infiniband/*/node_guid'
            ssh node2 "$identity; touch /dev/shm/old"
            exec 3< <(anyrdma cluster exec node2 -- python3 -c '
import socket, time
server = socket.create_server(("", 5000))
print(flush=True)
kept = server.accept()
print(flush=True)
time.sleep(1000)' || echo exec $?)
            read -r -u 3; exec 4<>/dev/tcp/node2/5000; read -r -u 3
            anyrdma cluster crash node2
            cat <&3
            read -r -t 0.3 -u 4 || echo silent $?
            anyrdma cluster exec node2 -- true || echo off $?
            anyrdma cluster restart node2
            ssh node2 "$identity; ls /dev/shm"
            echo >&4; cat <&4 || echo reset""")
        lines = result.stdout.splitlines()
        self.assertEqual(lines[2:5] + lines[7:], ["exec 255", "silent 142", "off 255", "reset"])
        self.assertNotEqual(lines[0], lines[5])
        self.assertEqual(lines[1], lines[6])
        self.assertIn("node2 has crashed; 'anyrdma cluster restart node2'", result.stderr)

    def test_ssh_tells_of_a_crash_from_the_background_too(self):
        self.assertEqual(self.lines("""
            exec 3< <(ssh -f node2 'echo; sleep 1000' 2>&1); read -r -u 3
            anyrdma cluster crash node2; cat <&3"""), [
            "anyrdma: node2 has crashed, or the command's session there was killed"])

    def test_a_crash_catches_processes_that_fork_and_hide(self):
        self.assertEqual(self.lines("""
            ssh -f node2 'unshare -Urnuim sleep 1001 & while :; do (setsid sleep 1001 &); done'
            until pgrep -x sleep >/dev/null; do :; done
            anyrdma cluster crash node2
            pgrep -cx sleep || true"""), ["0"])

    def test_a_crash_catches_orphans_in_a_sandbox(self):
        self.assertEqual(self.lines("""
            anyrdma cluster exec node2 -- sh -c 'unshare -Urnuim sleep 1001 &'
            until pgrep -x sleep >/dev/null; do :; done
            anyrdma cluster crash node2
            pgrep -cx sleep || true"""), ["0"])

    def test_a_host_may_lose_its_interface(self):
        self.assertEqual(self.lines("""
            ssh node2 ip link del eth0
            anyrdma cluster down node2; anyrdma cluster up node2; anyrdma cluster restart node2
            ssh node2 cat /sys/class/net/eth0/operstate""", before=["unshare", "-Ur"]), ["up"])

    def test_a_refused_command_changes_nothing(self):
        if os.geteuid():
            self.skipTest("only root can be several users")
        status = self.status_after(f"! {' '.join(self.ordinary_user())} anyrdma cluster down node2")
        self.assertEqual(status["hosts"][1]["ports"][0]["state"], "up")

    def test_a_crash_of_the_first_host_ends_the_cluster(self):
        result = self.cluster("anyrdma cluster crash node1; echo on", status=128 + signal.SIGKILL)
        self.assertEqual(result.stdout, "")
        self.assertIn("the cluster ends", result.stderr)

    def test_resume_continues_only_what_pause_stopped(self):
        result = self.cluster("""
            start() { read -r pid < <(ssh node2 "echo \\$\\$; exec sleep 1000"); echo $pid; }
            states() { echo $(cut -d' ' -f3 /proc/{$running,$stopped}/stat | tr R S); }
            running=$(start) stopped=$(start)
            kill -STOP $stopped
            until grep -q 'State:.T' /proc/$stopped/status; do :; done
            anyrdma cluster pause node2; states
            ssh node2 true || echo $?
            anyrdma cluster pause node1 || echo $?
            anyrdma cluster resume node2; states | tr D S""")
        self.assertEqual(result.stdout.splitlines(), ["T T", "255", "2", "S T"])
        self.assertIn("node2 is paused", result.stderr)

    def test_status(self):
        script = ("anyrdma cluster partition a b,c --one-way --rail 1;"
                  "anyrdma cluster down b --rail 0;"
                  "anyrdma cluster partition b c --rdma-only --one-way;"
                  "anyrdma cluster pause b; anyrdma cluster crash c")
        options = ("--hosts", "a,b,c", "--rails", 2, "--rate", "2.5G", "--latency", "5us")
        status = self.status_after(script, *options)
        self.assertEqual([(host["name"], host["state"], [port["state"] for port in host["ports"]])
                          for host in status["hosts"]],
                         [("a", "running", ["up", "up"]), ("b", "paused", ["down", "up"]),
                          ("c", "crashed", ["down", "down"])])
        port = status["hosts"][1]["ports"][1]
        self.assertEqual((port["rail"], port["lid"], port["addresses"][0]), (1, 258, "10.91.1.2"))
        self.assertEqual(status["cuts"],
                         [{"from": "a", "to": ["b", "c"], "rails": [1], "rdma_only": False},
                          {"from": "b", "to": ["c"], "rails": [0, 1], "rdma_only": True}])
        self.assertEqual((status["bits_per_second"], status["latency_ns"]), (2_500_000_000, 5000))
        table = self.lines(f"{script}; anyrdma cluster status", *options)
        self.assertEqual([line.split(",fe80:")[0] for line in table[-6:]], [
            "c                crashed     0     3  down  10.91.0.3",
            "c                crashed     1   259  down  10.91.1.3",
            "cut: a -> b,c on rail 1", "cut: b -> c on rail 0,1, RDMA only",
            "rate: 2.5 Gbit/s", "latency: 5 us"])

    def test_lists_and_rates_as_people_type_them(self):
        for hosts, rate in ((" a, b,\r\n", "10 Gbit/s"), ("a b", "10gbps"), ("a,b", "10000Mb")):
            status = self.status_after("anyrdma cluster down 'A, b'", "--hosts", hosts,
                                       "--rate", rate)
            states = [(host["name"], host["ports"][0]["state"]) for host in status["hosts"]]
            self.assertEqual(states, [("a", "down"), ("b", "down")])
            self.assertEqual(status["bits_per_second"], 10**10)

    def test_mistakes_are_named(self):
        for words, problem in (
                (["--hosts", "0"], "at least one host"),
                (["--hosts", "255"], "at most 254 hosts"),
                (["--hosts", "1e15"], "at most 254 hosts"),
                (["--hosts", "200", "--rails", "6"], "1200 ports, and a cluster can have 1024"),
                (["--hosts", "a,A"], "names A twice"),
                (["--hosts", "a,$(b)"], "'$(b)' cannot name a host"),
                (["--hosts", "localhost"], "cannot name a host"),
                (["--hosts", "a,a-rail0"], "such names are for its rails"),
                (["--capture", "/dev/shm/all.pcap"], "the capture file is in /dev/shm"),
                (["--counters-file", "/dev/shm/c"], "the counters file is in /dev/shm"),
                (["--rails", "17"], "from 1 to 16"),
                (["--rails", "2", "--devices", "3"], "--rails and --devices differ"),
                (["--device", "x=ib0"], "x has the interface eth0"),
                (["--rate", "10GB/s"], "bits per second"),
                (["--rate", "100"], "bits per second"),
                (["--latency", "5"], "such as 5us"),
                (["--net"], "unknown option '--net'"),
                (["--fault", "nonsense"], "nonsense")):
            with self.subTest(words):
                self.assertIn(problem, self.cluster("true", *words, status=2).stderr)
        for command, problem in (
                ("partition node1 node9", "no host 'node9'; the cluster has node1, node2"),
                ("partition node1,node2 node2", "node2 is on both sides"),
                ("partition node1,node2", "that group has all hosts"),
                ("crash --fabric x node2", "'crash' has no --fabric"),
                ("partition", "no host given"),
                ("down node2 --rail 1", "no rail 1; the cluster's last is 0"),
                ("exec node2", "expected a host and a command"),
                ("explode", "unknown cluster command")):
            with self.subTest(command):
                self.assertIn(problem, self.cluster(f"anyrdma cluster {command}", status=2).stderr)
        self.assertIn("this is no cluster", self.call(ANYRDMA, "cluster", "heal", status=2).stderr)
        self.assertIn("only inside", self.call(ANYRDMA, "cluster", "crash", "a", status=2).stderr)


class Commands(clusters.TestCase):
    def test_exec_passes_all_on_as_it_is(self):
        folder = self.folder()
        self.assertEqual(self.lines(f"""
            cd {folder}; umask 027
            echo typed | V='a b' anyrdma cluster exec node2 -- \
                sh -c 'hostname; pwd; umask; cat; printf "%s|" "$V" "$@"; echo; exit 5' \
                - '$x y' '' || echo $?
            anyrdma cluster exec node2 no-such-program || echo $?
            anyrdma cluster exec node2 -- wc -c <&-
            anyrdma cluster exec node2 -- sh -c 'echo $#' - {{1..50000}}"""), [
            "node2", str(folder), "0027", "typed", "a b|$x y||", "5", "127", "0", "50000"])

    def test_exec_passes_signals_on(self):
        self.assertEqual(self.lines("""
            start() { exec 3< <(exec anyrdma cluster exec node2 -- sh -c "$1"); read -r -u 3; }
            start 'trap "echo caught; exit" TERM; echo; while :; do sleep 0.02; done'
            kill $!; cat <&3
            start 'echo; sleep 1000; echo survived'
            kill -KILL $!; cat <&3; echo ended"""), ["caught", "ended"])

    def test_ssh_is_like_ssh(self):
        home = self.folder()
        self.assertEqual(self.lines("""
            V=local ssh -xo BatchMode=yes -p22 me@node2 -q echo '$(hostname)' '${V:-unset}' '$PWD'
            ssh 10.91.0.2 -- hostname; ssh node2-rail1 hostname; ssh localhost hostname
            echo 'echo from input' | ssh node2
            echo unread | ssh -n node2 cat
            ssh node2 ssh node1 exit 3 || echo $?
            ssh nowhere true || echo $?
            ssh -L 1:node1:1 node2 || echo $?
            anyrdma cluster partition node2 --rail 0
            ssh node2 true || echo $?
            ssh node2-rail1 hostname""", "--rails", 2, env={"HOME": home}), [
            f"node2 unset {home}", "node2", "node2", "node1", "from input", "3", "255", "255",
            "255", "node2"])

    def test_ssh_carries_much_data_and_its_pipes_end_with_it(self):
        self.assertEqual(self.lines("""
            seq 500000 | ssh node2 'tee /dev/stderr' 2>/dev/null | wc -l
            ssh node2 yes | head -n 1
            exec 3< <(exec ssh node2 'echo; sleep 1000'); read -r -u 3
            kill $!; cat <&3; echo ended"""), [
            "500000", "y", "ended"])

    def test_stat_top_and_inject_see_all_hosts(self):
        self.need("rping", "rdma")
        folder = self.folder()
        self.cluster(TRAFFIC + """
            anyrdma stat --json >stat; anyrdma top --count 1 --interval 50ms >top
            ssh node3 rdma resource show qp >none; rdma resource show qp >own
            ssh node3 anyrdma inject $client qp_fatal
            until grep -q 'fault: qp_fatal' said; do sleep 0.02; done
            """, "--hosts", 3, cwd=folder)
        processes = json.loads((folder / "stat").read_text())["processes"]
        self.assertEqual([(each["host"], each["command"]) for each in processes],
                         [("node1", "rping"), ("node2", "rping")])
        self.assertRegex((folder / "top").read_text(), r"(?s)node1: \d+ rping.*node2: \d+ rping")
        self.assertEqual((folder / "none").read_text(), "")
        self.assertEqual((folder / "own").read_text().count("type RC"), 1)

    def test_capture_has_each_hosts_packets_once(self):
        self.need("ibv_rc_pingpong", "tshark")
        for link in ("auto", "wire"):
            capture = self.folder() / "all.pcap"
            self.cluster("""
                ssh node2 ibv_rc_pingpong -g 0 -n 5 -s 64 -e &
                until ssh node2 ss -ltn | grep -q 18515; do sleep 0.02; done
                ssh node3 ibv_rc_pingpong -g 0 -n 5 -s 64 -e node2
                wait""", "--hosts", 3, "--link", link, "--capture", capture)
            sends = self.call("tshark", "-r", capture, "-Y", "infiniband.bth.opcode == 4", "-T",
                              "fields", "-e", "ip.src", "-e", "ip.dst").stdout.splitlines()
            self.assertEqual(sorted(sends),
                             ["10.91.0.2\t10.91.0.3"] * 5 + ["10.91.0.3\t10.91.0.2"] * 5)

    def test_senders_to_one_port_share_its_rate(self):
        """A floor, which a busy machine only exceeds. Side by side they would take a third."""
        self.need("ib_write_bw")
        start, end = map(int, self.lines("""
            for n in 2 3 4; do ib_write_bw -F -p 1851$n -s 65536 -n 48 >/dev/null & done
            until [ $(ss -Hltn | wc -l) = 3 ]; do sleep 0.02; done
            date +%s%N
            for n in 2 3 4; do
                ssh node$n ib_write_bw -F -p 1851$n -s 65536 -n 48 node1 >/dev/null &
            done
            wait; date +%s%N""", "--hosts", 4, "--rate", "20M"))
        self.assertGreaterEqual((end - start) / 1e9, 3 * 48 * 65536 * 8 / 20e6)


harness.main()
