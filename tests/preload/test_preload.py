"""The preloaded library from outside: its exports, how it is found, and what it leaves behind."""

import json
import os
import re

import harness
from harness import ANYRDMA, BUILD

LIBRARY = BUILD / "lib/libanyrdma-preload.so"
PROGRAMS = BUILD / "tests/preload"
DEVICE = "/sys/class/infiniband/anyrdma0"

# What libibverbs exports that is right for our device without a wrapper.
HARMLESS = re.compile(r"""
      ibv_ack_(async_event|cq_events) | ibv_get_device_name   # use public fields alone
    | ibv_\w+_str | ibv_rate_to_\w+ | \w+_to_ibv_rate | ibv_copy_\w+_kern   # conversions
    | ibv_fork_init | ibv_is_fork_initialized | ibv_do(nt)?fork_range | ibv_register_driver
    | ibv_get_sysfs_path | ibv_read_sysfs_file | ibv_import_device          # take no object
    | ibv_unimport_\w+ | ibv_dealloc_dmah | ibv_(destroy|set|inc|read)(_err)?_comp_cntr
                                                      # take objects that we refuse to make
""", re.VERBOSE)


class Preload(harness.TestCase):
    def exports(self, library):
        lines = self.call("nm", "--dynamic", "--defined-only", library).stdout.splitlines()
        return {line.split()[2].split("@")[0] for line in lines
                if line.split()[1] in "TWiBD" and "PRIVATE" not in line}

    def system_library(self, name):
        paths = self.call("ldd", PROGRAMS / "preload-test").stdout
        return re.search(rf"{name}\S* => (\S+)", paths)[1]

    def test_every_verb_is_wrapped(self):
        verbs = self.exports(os.environ.get("LIBIBVERBS") or self.system_library("libibverbs"))
        self.assertIn("ibv_create_qp", verbs)
        unwrapped = verbs - self.exports(LIBRARY)
        self.assertEqual({name for name in unwrapped if not HARMLESS.fullmatch(name)}, set())

    def test_only_hooks_are_exported(self):
        others = {name for name in self.exports(LIBRARY) if not re.match("_?ibv_", name)}
        self.assertIn("open", others)
        self.assertEqual({name for name in others - self.exports(self.system_library("libc.so"))
                          if "xstat" not in name}, set())

    def test_opened_with_dlopen(self):
        for version in ([], ["IBVERBS_1.1"]):
            result = self.with_device(PROGRAMS / "opener", "libibverbs.so.1",
                                      PROGRAMS / "libplugin.so", *version)
            self.assertEqual(result.stdout.count("anyrdma0 0x"), 2)

    def test_real_devices_stay_visible(self):
        result = self.with_device(PROGRAMS / "opener", PROGRAMS / "adapter/libibverbs.so.1",
                                  PROGRAMS / "libplugin.so")
        self.assertRegex(result.stdout,
                         r"^(anyrdma0 0x\w+\nadapter0 0x1234\nadapter: freed its list\n){2}$")

    def test_real_files_stay_visible(self):
        script = """mount -t tmpfs none /sys/class && mkdir -p /sys/class/infiniband/adapter0 &&
                    echo real >/sys/class/infiniband/adapter0/board_id &&
                    "$0" run sh -c 'cat /sys/class/infiniband/*/board_id; ls /sys/class/inf*d'"""
        self.need_namespaces()
        self.assertEqual(self.call("unshare", "-Urm", "sh", "-c", script, ANYRDMA).stdout,
                         "real\nanyrdma\nadapter0\nanyrdma0\n")

    def test_tools_read_the_files(self):
        def output(script):
            result = self.with_device("sh", "-c", script)
            self.assertEqual(result.stderr, "")
            return result.stdout

        self.assertEqual(output(f"cat {DEVICE}/ports/*/state"), "4: ACTIVE\n")
        self.assertIn("lo\n", output(f"ls {DEVICE}/device/net/"))
        self.assertRegex(output("ls -l /dev/infiniband"), r"crw-rw-rw- .* uverbs191\n")
        self.assertEqual(output(f"find {DEVICE} -type f -name numa_node -exec cat {{}} +"), "-1\n")
        self.assertEqual(output(f"grep -rsl ACTIVE {DEVICE} || :"), f"{DEVICE}/ports/1/state\n")
        self.assertEqual(output(f"readlink -e {DEVICE}/ports/.."), f"{DEVICE}\n")
        mask = output(f"cat {DEVICE}/device/local_cpus").replace(",", "")
        self.assertEqual(int(mask, 16), 2 ** os.sysconf("SC_NPROCESSORS_CONF") - 1)

    def test_counters_file(self):
        path = self.folder() / "counters"
        run = (ANYRDMA, "run", "--counters-file", path)
        self.call(*run, "ls", DEVICE)
        self.assertFalse(path.exists())
        for _ in range(2):
            self.call(*run, PROGRAMS / "preload-test", "files/count_traffic")
        lines = [json.loads(line) for line in path.read_text().splitlines()]
        self.assertEqual([line["counters"]["sent_bytes"] for line in lines], [400, 400])
        self.assertNotEqual(lines[0]["pid"], lines[1]["pid"])
        names = self.with_device("ls", f"{DEVICE}/ports/1/hw_counters").stdout.split()
        self.assertEqual(sorted(lines[0]["counters"]), names)
        self.assertIn(f"{path}/x: Not a directory",
                      self.with_device("env", f"ANYRDMA_COUNTERS_FILE={path}/x",
                                       "ibv_devinfo").stderr)

    def test_bad_variable_is_explained(self):
        result = self.call("ibv_devinfo", env={"LD_PRELOAD": LIBRARY, "ANYRDMA_ZEROCOPY": "yes"})
        self.assertIn("PORT_ACTIVE", result.stdout)
        self.assertIn("ANYRDMA_ZEROCOPY='yes': expected auto|off|always", result.stderr)

    def test_program_with_address_sanitizer(self):
        program = self.folder() / "program"
        source = """#include <infiniband/verbs.h>
                    int main(void) {
                        struct ibv_device **list = ibv_get_device_list(0);
                        int status = ibv_close_device(ibv_open_device(list[0]));
                        ibv_free_device_list(list);
                        return status;
                    }"""
        self.call("gcc", "-fsanitize=address", "-xc", "-", "-o", program, "-libverbs", input=source)
        self.assertEqual(self.with_device(program).stderr, "")


harness.main()
