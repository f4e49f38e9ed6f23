"""Where threads go: on made-up machines, whose sysfs hwloc reads from a folder, and on this one."""

import os
import re
from pathlib import Path

import proxied
from harness import ANYRDMA, BUILD


def mask(cpus):
    return f"{sum(1 << cpu for cpu in cpus):08x}"


class Placement(proxied.TestCase):
    def machine(self, nodes, near, threads_per_core=1, allowed=None):
        """`nodes` lists each socket's CPUs. The card, near0 and anyrdma0, is on node `near`, or -1."""
        root = self.folder()
        every = sorted(cpu for cpus in nodes for cpu in cpus)
        card = "sys/devices/pci0000:80/0000:80:01.0"
        files = {"sys/devices/system/cpu/online": f"0-{every[-1]}", "proc/cpuinfo": "",
                 f"{card}/numa_node": near, f"{card}/class": "0x020000",
                 f"{card}/local_cpus": mask(nodes[near] if near >= 0 else every),
                 f"{card}/vendor": "0x1234", f"{card}/device": "0x1", f"{card}/net/near0/address": "0",
                 f"{card}/infiniband/anyrdma0/node_guid": "0000:0000:0000:0001"}
        for node, cpus in enumerate(nodes):
            files[f"sys/devices/system/node/node{node}/cpumap"] = mask(cpus)
            for index, cpu in enumerate(cpus):
                core = index // threads_per_core
                siblings = cpus[core * threads_per_core:][:threads_per_core]
                for name, value in {"physical_package_id": node, "package_cpus": mask(cpus),
                                    "core_id": core, "core_cpus": mask(siblings)}.items():
                    files[f"sys/devices/system/cpu/cpu{cpu}/topology/{name}"] = value
        for name, value in files.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(f"{value}\n")
        for link, target in {"sys/class/net/near0": f"../../../{card}/net/near0",
                             "sys/class/infiniband/anyrdma0": f"../../../{card}/infiniband/anyrdma0",
                             f"{card}/infiniband/anyrdma0/device": "../../../0000:80:01.0",
                             "sys/class/net/lo": "../../devices/virtual/net/lo",
                             "sys/bus/pci/devices/0000:80:01.0": f"../../../../{card}",
                             f"{card}/net/near0/device": "../../../0000:80:01.0"}.items():
            (root / link).parent.mkdir(parents=True, exist_ok=True)
            (root / link).symlink_to(target)
        return {"HWLOC_FSROOT": root, "PRETEND_CPUS": mask(allowed or every),
                "LD_PRELOAD": BUILD / "tests/cli/libpretend_cpus.so",
                "ASAN_OPTIONS": "verify_asan_link_order=0:" + os.environ.get("ASAN_OPTIONS", "")}

    def expect(self, machine, affinity, places, rings, reason="", interface="near0"):
        """`places` are the CPUs of the data, cm and operations threads."""
        said = self.call(ANYRDMA, "proxy", "--socket", "unused", "--check", "--interface", interface,
                         "--affinity", affinity, env=machine, cwd=self.folder()).stdout
        self.assertEqual(" ".join(re.findall(r"thread: CPU (\S+):", said)), places, said)
        self.assertIn(f"# rings: {rings}\n", said)
        self.assertIn(reason, said)

    def test_two_sockets(self):
        machine = self.machine([[0, 1, 2, 3], [4, 5, 6, 7]], near=1)
        self.expect(machine, "auto", "4 5 6", "node 1", "near0 is on node 1")
        self.expect(machine, "shared", "4-7 4-7 4-7", "node 1")
        self.expect(machine, "off", "0-7 0-7 0-7", "any node", "affinity is off")
        self.expect(machine, "2+", "2 3 4", "node 0")
        self.expect(machine, "1, 5-7", "1 5 6", "node 0")
        self.expect(machine, "7,30", "7 7 7", "node 1", "that are allowed")
        self.expect(machine, "shared:3-4", "3-4 3-4 3-4", "any node")
        self.expect(machine, "auto", "0 1 2", "node 0", "lo is virtual", interface="lo")
        refusal = self.call(ANYRDMA, "proxy", "--socket", "unused", "--check", "--affinity", "8-9",
                            env=machine, cwd=self.folder(), status=2).stderr
        self.assertIn("asks for CPUs 8-9, but this process may use only 0-7", refusal)

    def test_an_adapter_counts_for_more_than_the_interface(self):
        said = self.call(ANYRDMA, "run", "--", ANYRDMA, "proxy", "--socket", "unused", "--check",
                         "--interface", "lo", "--device", "anyrdma0", cwd=self.folder(),
                         env=self.machine([[0, 1, 2, 3], [4, 5, 6, 7]], near=1)).stdout
        self.assertEqual(re.findall(r"thread: CPU (\S+): anyrdma0 is on node 1", said), list("456"))
        self.assertIn("# rings: node 1\n", said)

    def test_interleaved_numbering(self):
        self.expect(self.machine([[0, 2, 4, 6], [1, 3, 5, 7]], near=1), "auto", "1 3 5", "node 1")
        machine = self.machine([[0, 8, 1, 9, 2, 10, 3, 11], [4, 12, 5, 13, 6, 14, 7, 15]], 0, 2)
        self.expect(machine, "shared", "0-3,8-11 0-3,8-11 0-3,8-11", "node 0")

    def test_whole_cores_come_first(self):
        self.expect(self.machine([[0, 1, 2, 3], [4, 5, 6, 7]], 1, 2), "auto", "4 6 5", "node 1")

    def test_a_restricted_cpuset(self):
        nodes = [[0, 1, 2, 3], [4, 5, 6, 7]]
        self.expect(self.machine(nodes, 1, allowed=[0, 1, 6, 7]), "auto", "6 7 7", "node 1", "for want")
        self.expect(self.machine(nodes, 1, allowed=[3, 5]), "auto", "5 5 5", "node 1")
        self.expect(self.machine(nodes, 1, allowed=[1, 2, 3]), "auto", "1 2 3", "node 0", "none of its own")

    def test_no_numa(self):
        self.expect(self.machine([[0, 1, 2, 3]], -1), "auto", "0 1 2", "any node", "equally near")
        self.expect(self.machine([[0, 1], [2, 3]], -1), "shared", "0-3 0-3 0-3", "any node")

    def masks(self, process):
        return {(task / "comm").read_text().strip():
                re.search(r"Cpus_allowed_list:\s*(\S+)", (task / "status").read_text())[1]
                for task in Path(f"/proc/{process.pid}/task").iterdir()}

    def test_real_threads(self):
        cpus = sorted(os.sched_getaffinity(0))
        if len(cpus) < 2:
            self.skipTest("there is only one CPU")
        low, high = map(str, cpus[:2])
        for affinity, allowed, expected in (("auto", f"{low},{high}", [low, high, high]),
                                            (high, f"{low},{high}", [high, high, high]),
                                            ("auto", high, [high, high, high])):
            proxy = self.proxy("--affinity", affinity, before=["taskset", "-c", allowed])
            masks = self.masks(proxy)
            self.assertEqual([masks[name] for name in ("data", "cm", "operations")], expected)
            self.assertEqual([thread["cpus"] for thread in proxy.report()["threads"]], expected)
            self.assertIn(f"the data thread runs on CPU {expected[0]}: lo is virtual", proxy.output)
        server = self.serve([ANYRDMA, "run", "--affinity", high, "--"], *proxied.rping(1, "::", True))
        self.assertEqual(self.masks(server)["anyrdma"], high)
        self.assertNotEqual(self.masks(server)["rping"], high)

    def test_hwloc_variables_allow_no_more_cpus(self):
        cpus = sorted(os.sched_getaffinity(0))
        if len(cpus) < 2:
            self.skipTest("there is only one CPU")
        last = str(cpus[-1])
        for variables in ({"HWLOC_SYNTHETIC": "pack:2 core:4 pu:2"}, {"HWLOC_SYNTHETIC": "pu:1"},
                          {"HWLOC_SYNTHETIC": "pu:1", "HWLOC_THISSYSTEM": 1},
                          {"HWLOC_THISSYSTEM": 0},
                          {"HWLOC_FSROOT": self.machine([[0, 1], [2, 3]], 0)["HWLOC_FSROOT"]}):
            for affinity in ("auto", "off"):
                proxy = self.proxy("--affinity", affinity, before=["taskset", "-c", last],
                                   env=variables)
                self.assertEqual(set(self.masks(proxy).values()), {last}, variables)
                proxy.stop()

    def test_threads_and_rings_follow_the_device(self):
        if not {0, 1} <= os.sched_getaffinity(0):
            self.skipTest("CPUs 0 and 1 are not both allowed")
        near, _ = self.two_hosts()
        proxy = self.proxy(env=self.machine([[0], [1]], near=1))
        self.assertEqual(self.masks(proxy)["data"], "1")
        self.serve(proxy.client("--net=lo"), *proxied.rping(1, "127.0.0.1", True))
        self.assertEqual(self.masks(proxy)["data"], "0")
        self.assertIn(f"{near.interface} is on node 1", proxy.output)
        policies = Path(f"/proc/{proxy.pid}/numa_maps")
        if policies.exists() and "cannot put rings" not in proxy.output:
            self.assertRegex(policies.read_text(), r"prefer:0 file=/memfd:anyrdma-rings")


proxied.main()
