"""The tree in /sys and /dev as shells and scripts see it, on this machine and on made-up ones."""

import os
import sys

import harness
import hosts
from harness import ANYRDMA, BUILD

CLASS = "/sys/class/infiniband"
DEVICE = f"{CLASS}/anyrdma0"
ADDRESS = r"[0-9a-f]{4}:[0-9a-f]{2}:[0-9a-f]{2}\.0"


class Sysfs(harness.TestCase):
    def output(self, script, *options, machine=None, shell="sh"):
        """`machine` is a script that changes the mounts first."""
        before = []
        if machine:
            self.need_namespaces()
            before = ["unshare", "-Urm", "sh", "-ec", f'{machine}\nexec "$@"', "sh"]
        result = self.call(*before, ANYRDMA, "run", *options, "--", shell, "-ec", script)
        self.assertEqual(result.stderr, "")
        return result.stdout

    def need_private_network(self):
        if not PRIVATE:
            self.skipTest("this user may not make a network namespace")

    def test_tools_read_the_files(self):
        self.assertEqual(self.output(f"cat {DEVICE}/ports/*/state"), "4: ACTIVE\n")
        self.assertIn(self.output(f"cat {DEVICE}/ports/1/gid_attrs/ndevs/0"),
                      self.output(f"ls {DEVICE}/device/net/"))
        self.assertRegex(self.output("ls -l /dev/infiniband"), r"crw-rw-rw- .* uverbs191\n")
        self.assertEqual(self.output(f"grep -rsl ACTIVE {DEVICE} || :"),
                         f"{DEVICE}/ports/1/state\n")
        self.assertIn(" device -> ../../../", self.output(f"ls -lR {DEVICE}/"))
        copy = self.folder() / "copy"
        self.output(f"cp {DEVICE}/board_id {copy}; test -d /sys/module/ib_core")
        self.assertEqual(copy.read_text(), "anyrdma\n")

    def test_real_folders_list_ours_once(self):
        for folder, ours in {"/sys/class": ["infiniband", "infiniband_mad", "infiniband_verbs"],
                             "/dev": ["infiniband"], "/": []}.items():
            for script in (f"ls -A {folder}", f"cd {folder}; find . -maxdepth 1 -printf '%P\\n'"):
                self.assertEqual(sorted(self.output(script).split()),
                                 sorted({*os.listdir(folder), *ours}))

    def test_each_device_has_a_pci_place(self):
        program = f"""if True:
            import os, pathlib
            for link in sorted(pathlib.Path("{CLASS}").glob("anyrdma*")):
                function = (link / "device").resolve(strict=True)
                assert link.is_symlink() and link.resolve().parents[1] == function
                for part in (function, function.parent):
                    for listing in (part / "subsystem/devices", part / "driver"):
                        assert os.listdir(listing).count(part.name) == 1
                        assert (listing / part.name).samefile(part)
                    assert f"PCI_SLOT_NAME={{part.name}}\\n" in (part / "uevent").read_text()
                    assert (part / "max_link_speed").read_text() == "8.0 GT/s PCIe\\n"
                    # NCCL goes from an address to its folder by way of the bus.
                    bus = pathlib.Path("/sys/class/pci_bus", part.name[:7])
                    assert (bus / "../.." / part.name).resolve(strict=True) == part
                    assert (bus / "device").samefile(part.parent)
                    assert os.listdir(bus / "subsystem").count(bus.name) == 1
                    assert (bus / "cpuaffinity").read_text() == (part / "local_cpus").read_text()
                uverbs, = os.listdir(function / "infiniband_verbs")
                verbs = pathlib.Path("{CLASS}_verbs", uverbs)
                assert (verbs / "ibdev").read_text() == link.name + "\\n"
                number = os.stat("/dev/infiniband/" + uverbs).st_rdev
                assert (verbs / "dev").read_text() == f"231:{{os.minor(number)}}\\n"
                inodes = [os.lstat(f"{{top}}/{{name}}").st_ino
                          for top, folders, files in os.walk(function) for name in folders + files]
                assert len(set(inodes)) == len(inodes) > 700
                print(function)"""
        for count in (1, 4, 16):
            places = self.call(ANYRDMA, "run", "--devices", count, "--", sys.executable, "-c",
                               program).stdout.split()
            for place in places:
                self.assertRegex(place, rf"^/sys/devices/pci\d{{4}}:\d\d/{ADDRESS}/{ADDRESS}$")
            self.assertEqual(len({name for place in places for name in place.split("/")[4:]}),
                             2 * count)

    def test_devices_are_spread_over_the_nodes(self):
        def places(nodes, count):
            machine = "mount -t tmpfs none /sys/devices/system; cd /sys/devices/system; mkdir node"
            for node, cpus in nodes.items():
                machine += f"; mkdir node/node{node}; echo {cpus} >node/node{node}/cpulist"
            machine += f"; mkdir cpu; echo 0-71 | tee cpu/online >cpu/possible; cd {os.getcwd()}"
            return self.output(f"""for each in {CLASS}/anyrdma*/device; do
                cd -P $each; echo $(basename ${{PWD%/*/*}} | cut -d: -f2) \
                    $(cat numa_node local_cpulist local_cpus); done""",
                               "--devices", count, machine=machine).splitlines()

        two = {0: "0-3,64-67", 1: "", 4: "4,32-35"}  # node 1 has only memory
        self.assertEqual(places(two, 4), 2 * ["00 0 0-3,64-67 0f,00000000,0000000f"] +
                         2 * ["04 4 4,32-35 00,0000000f,00000010"])
        self.assertEqual([line.split()[1] for line in places(two, 1)], ["0"])
        self.assertEqual([line.split()[1] for line in places({n: n for n in range(8)}, 2)],
                         ["0", "4"])
        self.assertEqual(places({0: "0-71"}, 2), 2 * ["00 -1 0-71 ff,ffffffff,ffffffff"])

    def test_real_devices_stay_visible(self):
        machine = f"""mount -t tmpfs none /sys; cd /sys
            mkdir -p bus/pci/devices class/infiniband
            for card in 1000:00/1000:01:00.0/infiniband/adapter0 \
                        1001:00/1001:01:00.0/infiniband/twin
            do mkdir -p devices/pci$card
               echo real | tee devices/pci$card/only >devices/pci$card/board_id
               ln -s ../../devices/pci$card class/infiniband; ln -s ../.. devices/pci$card/device
               ln -s ../../../devices/pci${{card%/*/*}} bus/pci/devices
            done; cd {os.getcwd()}"""
        said = self.output(f"""echo $(ls {CLASS}) $(cat {CLASS}/*/board_id {CLASS}/*/only)
                               cd {CLASS}; echo $(cat */board_id) $(realpath */device | cut -d/ -f4)
                               echo $(find . -type l -printf '%l\\n' | cut -d/ -f4 | sort)
                               cd twin/device/subsystem/devices; echo *""",
                           "--device", "twin", machine=machine)
        self.assertEqual(said.splitlines(), [
            "adapter0 twin real anyrdma real", "real anyrdma pci1000:00 pci1002:00",
            "pci1000:00 pci1002:00", "1000:01:00.0 1001:01:00.0 1002:00:01.0 1002:01:00.0"])

    def test_children_inherit_the_working_folder(self):
        child = ("import subprocess; subprocess.run(['cat', 'node_desc'], cwd='anyrdma2');"
                 "print(open('anyrdma1/node_desc').read(), end='')")
        for shell in ("sh", "bash"):
            said = self.output(f"""cd {CLASS}; echo *; cd anyrdma1; (cd ports/1; cat lid)
                                   cat node_desc
                                   [ "$(/bin/pwd -P)" = "$(realpath {CLASS}/anyrdma1)" ]
                                   find ports -name rate -execdir cat {{}} +; cd ..
                                   {sys.executable} -c "{child}"
                                   cd /; /bin/pwd""", "--devices", 3, shell=shell)
            self.assertEqual(said.splitlines(), [
                "anyrdma0 anyrdma1 anyrdma2", "0x0", "anyrdma1", "100 Gb/sec (4X EDR)",
                "anyrdma2", "anyrdma1", "/"])

    def test_nothing_needs_to_be_writable(self):
        machine = """for place in $(cut -d' ' -f2 /proc/mounts | grep -v '^/proc$'); do
                         mount -o remount,bind,ro $place 2>/dev/null || :
                     done; echo 0 >/proc/sys/user/max_user_namespaces"""
        said = self.output(f"""for place in /tmp /dev/shm /run .; do [ ! -w $place ] || exit 8; done
                               if unshare -U true 2>/dev/null; then exit 9; fi
                               {BUILD}/tests/preload/preload-test files >/dev/null
                               cd {DEVICE}/ports; cat 1/state""", machine=machine)
        self.assertEqual(said, "4: ACTIVE\n")

    def test_without_sys_or_proc(self):
        for gone in ("/sys", "/proc"):
            # Only now, since `anyrdma run` finds the library through /proc.
            said = self.output(f"""mount -t tmpfs none {gone}; cd {DEVICE}/ports/1; cat state
                                   cat gid_attrs/types/200 2>&1 || find ../.. -name rate""",
                               machine="true")
            self.assertEqual(said.splitlines(), [
                "4: ACTIVE", "cat: gid_attrs/types/200: Invalid argument", "../../ports/1/rate"])

    def test_a_tied_interface_names_its_device(self):
        self.need_private_network()
        with hosts.neighbouring_hosts(4):
            said = self.output(f"""for name in a b; do echo $(ls {CLASS}/$name/device/net); done
                cd /sys/class/net; echo */device/infiniband/*; ls side1/ | grep -x device
                cmp side1/ifindex {CLASS}/a/device/net/side1/ifindex
                cmp side1/device/resource {CLASS}/a/device/resource
                cmp -s side1/device/resource {CLASS}/b/device/resource || echo differs""",
                               "--device", "a=side1", "--device", "b=side2")
        self.assertEqual(said.splitlines(), [
            "side1", "side2", "side1/device/infiniband/a side2/device/infiniband/b", "device",
            "differs"])

    def test_an_interface_keeps_its_real_device(self):
        machine = f"""mount -t tmpfs none /sys; cd /sys
                      mkdir -p class/net devices/platform/card/net/lo
                      ln -s ../../devices/platform/card/net/lo class/net
                      echo real >devices/platform/card/id
                      ln -s ../../../card class/net/lo/device; cd {os.getcwd()}"""
        said = self.output("cd /sys/class/net/lo/device; echo *; cat id infiniband/*/node_desc",
                           "--device", "a=lo", machine=machine)
        self.assertEqual(said, "id infiniband net\nreal\na\n")

    def test_an_open_file_follows_the_port(self):
        """The program never opens the device."""
        self.need_private_network()
        program = f"""if True:
            import subprocess, time
            with open("{CLASS}/a/ports/1/state") as state:
                for wanted, change in (("ACTIVE", "down"), ("DOWN", "up"), ("ACTIVE", "up")):
                    while wanted not in state.read():
                        state.seek(0), time.sleep(0.01)
                    subprocess.run(["ip", "link", "set", "side0", change], check=True)"""
        with hosts.neighbouring_hosts(2):
            self.call(ANYRDMA, "run", "--device", "a=side0", "--", sys.executable, "-c", program,
                      timeout=30)

    def test_cplusplus_streams(self):
        self.need("g++")
        program = self.folder() / "program"
        self.call("g++", "-xc++", "-", "-o", program, input=f"""#include <fstream>
            int main() {{
                std::ifstream state("{DEVICE}/ports/1/state");
                std::ifstream type("{DEVICE}/ports/1/gid_attrs/types/200");
                std::string line;
                return !getline(state, line) || !getline(state.seekg(0), line) ||
                       line != "4: ACTIVE" || !type.is_open() || !getline(type, line).bad();
            }}""")
        self.with_device(program)

    def test_the_identity_is_the_imitated_one(self):
        said = self.output(f"""cd {CLASS}/mlx5_0/device; cat vendor device class
                               basename $(readlink driver); cat ../vendor""",
                           "--imitate", "connectx-5")
        self.assertEqual(said.split(), ["0x15b3", "0x1017", "0x020000", "mlx5_core", "0xffff"])

    def test_an_unplugged_device_is_gone(self):
        program = f"""if True:
            import ctypes, errno, os, time
            function = os.path.realpath("{DEVICE}/device")
            state = os.open("{DEVICE}/ports/1/state", os.O_RDONLY)
            verbs = ctypes.CDLL("libibverbs.so.1")
            verbs.ibv_get_device_list.restype = ctypes.POINTER(ctypes.c_void_p)
            verbs.ibv_open_device(ctypes.c_void_p(verbs.ibv_get_device_list(None)[0]))
            while os.path.lexists("{DEVICE}"):
                time.sleep(0.01)
            print(os.path.exists(function), os.path.exists("/dev/infiniband/uverbs191"),
                  *(name for name in os.listdir("{CLASS}") if "anyrdma" in name))
            try:
                os.read(state, 99)
            except OSError as error:
                print(errno.errorcode[error.errno])"""
        said = self.call(ANYRDMA, "run", "--devices", 2, "--fault",
                         "device_fatal:device=anyrdma0:after=1ms", "--", sys.executable, "-c",
                         program, timeout=30).stdout
        self.assertEqual(said, "False False anyrdma1\nENODEV\n")


PRIVATE = hosts.enter_private_network()
harness.main()
