"""The preloaded library from outside: its exports, how it is found, and what it leaves behind."""

import json
import re
import struct

import harness
from elftools.elf.constants import P_FLAGS
from elftools.elf.elffile import ELFFile
from harness import ANYRDMA, BUILD

LIBRARY = BUILD / "lib/libanyrdma-preload.so"
PROGRAMS = BUILD / "tests/preload"
DEVICE = "/sys/class/infiniband/anyrdma0"


class Preload(harness.TestCase):
    def exports(self, library):
        lines = self.call("nm", "--dynamic", "--defined-only", library).stdout.splitlines()
        return {line.split()[2].split("@")[0] for line in lines
                if line.split()[1] in "TWiBD" and "PRIVATE" not in line}

    def system_library(self, name):
        paths = self.call("ldd", PROGRAMS / "preload-test").stdout
        return re.search(rf"{name}\S* => (\S+)", paths)[1]

    def compile(self, source, *flags, name="program"):
        program = self.folder() / name
        self.call("gcc", "-xc", "-", "-o", program, *flags, input=source)
        return program

    def test_every_verb_is_wrapped(self):
        self.assertRegex(self.call(ANYRDMA, "doctor").stdout, "ok +Every verb of the installed")

    def test_doctor_names_a_newer_verb(self):
        newer = self.compile("void ibv_wc_status_str(void) {} void ibv_alloc_pd(void) {}"
                             "void ibv_teleport(void) {}", "-shared", "-fPIC", name="newer.so")
        said = self.call(ANYRDMA, "doctor", env={"LD_PRELOAD": newer}, status=None).stdout
        self.assertRegex(said, "limit .* EOPNOTSUPP: ibv_teleport\n")

    def test_a_verb_without_a_wrapper_fails_in_its_own_way(self):
        """A library that binds straight to libibverbs calls each verb as if it had no wrapper."""
        deep = self.compile("""#include <errno.h>
            #include <infiniband/verbs.h>
            int try(struct ibv_pd *pd) {
                return ibv_dealloc_pd(pd) != EOPNOTSUPP || ibv_alloc_pd(pd->context);
            }""", "-shared", "-fPIC", "-libverbs")
        program = self.compile("""#include <dlfcn.h>
            #include <infiniband/verbs.h>
            int main(int argc, char **argv) {
                int (*try)(void *) = dlsym(dlopen(argv[1], RTLD_NOW | RTLD_DEEPBIND), "try");
                return try(ibv_alloc_pd(ibv_open_device(ibv_get_device_list(0)[0])));
            }""", "-libverbs")
        self.assertIn("newer than this anyrdma", self.with_device(program, deep).stderr)

    def test_a_hook_has_a_version_where_versions_differ(self):
        def versions(library):
            found = {}
            for line in self.call("nm", "-D", "--defined-only", library).stdout.splitlines():
                address, _, symbol = line.split()
                found.setdefault(symbol.partition("@")[0], {})[symbol] = address
            return found

        ours = versions(LIBRARY)
        for library in ("libc.so", "libibverbs"):
            for name, theirs in versions(self.system_library(library)).items():
                if name in ours and len(set(theirs.values())) > 1:
                    self.assertLessEqual(set(ours[name]), set(theirs))
                    self.assertTrue(any("@@" in symbol for symbol in ours[name]), name)

    def test_old_versions_keep_their_meaning(self):
        first = re.search(r" glob@(GLIBC\S+)", self.call("nm", "-D", LIBRARY).stdout)[1]
        program = self.compile(f"""#define _GNU_SOURCE
            #include <dirent.h>
            #include <glob.h>
            #include <stdio.h>
            #include <sys/stat.h>
            __asm__(".symver glob, glob@{first}");
            int main(void) {{
                glob_t own = {{.gl_opendir = (void *)opendir, .gl_readdir = (void *)readdir,
                              .gl_closedir = (void *)closedir, .gl_stat = stat}}, plain;
                return glob("/dev/null", GLOB_ALTDIRFUNC, NULL, &own) ||
                       glob("{DEVICE}/por*", 0, NULL, &plain) || puts(plain.gl_pathv[0]) < 0;
            }}""")
        self.assertEqual(self.with_device(program).stdout, f"{DEVICE}/ports\n")

    def test_a_library_that_is_linked_above_where_it_is_loaded(self):
        """As gVisor's vDSO is. Its dynamic section is read-only, so the loader leaves it as it is."""
        high = self.compile("int unused;", "-shared", "-nostdlib",
                            "-Wl,-Ttext-segment=0xffffffffff700000", name="high.so")
        with open(high, "r+b") as file:
            elf = ELFFile(file)
            index = [segment["p_type"] for segment in elf.iter_segments()].index("PT_DYNAMIC")
            file.seek(elf["e_phoff"] + index * elf["e_phentsize"] + 4)
            file.write(struct.pack("I", P_FLAGS.PF_R))
        result = self.call("cat", f"{DEVICE}/board_id", env={"LD_PRELOAD": f"{high}:{LIBRARY}"})
        self.assertEqual(result.stdout, "anyrdma\n")

    def test_only_hooks_are_exported(self):
        others = {name for name in self.exports(LIBRARY) if not re.match(r"_?ibv_|\w+dv_", name)}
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
        source = """#include <infiniband/verbs.h>
                    int main(void) {
                        struct ibv_device **list = ibv_get_device_list(0);
                        int status = ibv_close_device(ibv_open_device(list[0]));
                        ibv_free_device_list(list);
                        return status;
                    }"""
        program = self.compile(source, "-fsanitize=address", "-libverbs")
        self.assertEqual(self.with_device(program).stderr, "")


harness.main()
