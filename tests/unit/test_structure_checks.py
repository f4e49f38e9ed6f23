"""The checks of includes and calls that `make lint` runs, on small made-up trees."""

import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import harness

sys.path.insert(0, str(harness.SOURCE / "scripts"))
import check_includes  # noqa: E402

CORE = ["core/process", "core/host", "core/device", "core/memory", "core/queue", "core/verbs"]
CM = ["cm/protocol", "cm/mad", "cm/session", "cm/id", "cm"]


def function(name, *callees):
    declarations = "".join(f"void {callee}(void);\n" for callee in callees)
    return f"{declarations}void {name}(void) {{ {''.join(f'{c}();' for c in callees)} }}\n"


class Tree(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.top = Path(folder.name)

    def write(self, name, text=""):
        (self.top / name).parent.mkdir(parents=True, exist_ok=True)
        (self.top / name).write_text(text)

    def run_here(self, *command):
        return subprocess.run(command, cwd=self.top, capture_output=True, text=True, timeout=100)

    def complaints(self, script, *arguments):
        result = self.run_here(sys.executable, harness.SOURCE / "scripts" / script, *arguments)
        self.assertNotIn("Traceback", result.stderr)
        self.assertEqual(result.returncode, 1 if result.stderr else 0, result.stderr)
        return result.stderr.splitlines()

    def refused(self, pairs):
        """Those of the (folder, included folder) pairs that the check refuses."""
        files = {f"src/{user}/{index}.c": (user, used) for index, (user, used) in enumerate(pairs)}
        for name, (_, used) in files.items():
            self.write(f"src/{used}/x.h")
            self.write(name, f'#include <sys/types.h>\n#include "{used}/x.h"\n')
        return [files[line.split(":2:")[0]]
                for line in self.complaints("check_includes.py", *files)]

    def configure(self, targets, **sources):
        for name, text in sources.items():
            self.write(f"src/{name}.c", text)
        self.write("src/CMakeLists.txt", targets)
        self.write("CMakeLists.txt", "cmake_minimum_required(VERSION 3.21)\n"
                   "project(made_up C)\nadd_subdirectory(src)\n")
        result = self.run_here("cmake", "-GNinja", "-S.", "-Bbuild", "-DCMAKE_C_COMPILER_FORCED=1")
        self.assertEqual(result.returncode, 0, result.stderr)

    def circles(self):
        return sorted(line.strip() for line in self.complaints("check_calls.py", "build"))

    def test_the_table_of_includes_has_no_circle(self):
        above = set()
        for folder, allowed in check_includes.ALLOWED.items():
            self.assertLessEqual(allowed, above, folder)
            above.add(folder)

    def test_includes_go_down_the_layers_and_never_up(self):
        down = [(layers[high], layers[low]) for layers in (["base", *CORE, "core"], CM)
                for high in range(len(layers)) for low in range(high)]
        up = [(low, high) for high, low in down]
        self.assertEqual(self.refused(down + up), up)

    def test_folders_that_must_not_know_each_other(self):
        links = ["link/local", "link/roce"]
        pairs = [
            tuple(links), tuple(reversed(links)),
            ("proxy/client", "proxy/daemon"), ("proxy/daemon", "proxy/client"),
            ("proxy", "proxy/client"), ("kit", "core/device"), ("cli", "perf"),
            *((cm, link) for cm in CM for link in links),
            *((core, "probe") for core in [*CORE, "core"]),
            *((folder, "core/verbs") for folder in check_includes.ALLOWED
              if not folder.startswith("core")),
        ]
        self.assertEqual(self.refused(pairs), pairs)

    def test_every_spelling_of_an_include_counts(self):
        self.write("src/core/verbs/x.h")
        self.write("src/core/host/own.h")
        self.write("src/core/host/a.c", '#include "own.h"\n#include "../verbs/x.h"\n'
                   ' # include <core/verbs/x.h>\n#include "base/../core/verbs/x.h" /* why */\n')
        self.write("src/base/x.h")
        self.assertEqual(
            self.complaints("check_includes.py", "src/core/host/a.c"),
            [f"src/core/host/a.c:{line}: src/core/host may not include from src/core/verbs"
             for line in (2, 3, 4)])

    def test_an_unknown_folder_is_refused(self):
        files = ["src/new/a.c", "src/core/new/a.h", "src/link/a.c", "src/a.c"]
        for name in files:
            self.write(name)
        self.assertEqual(self.complaints("check_includes.py", *files),
                         [f"{name}: its folder has no row in check_includes.py" for name in files])

    def test_only_tests_include_src_from_outside(self):
        self.write("src/base/x.h")
        files = ["include/anyrdma/a.h", "examples/a.c", "tests/a.c"]
        for name in files:
            self.write(name, '#include "base/x.h"\n')
        found = self.complaints("check_includes.py", *files)
        self.assertEqual([line.split(":")[0] for line in found], files[:2])

    def test_a_circle_through_libraries_and_data_is_printed(self):
        self.configure(
            "add_library(low STATIC b.c c.c)\nadd_executable(top a.c)\n"
            "target_link_libraries(top low)",
            a="int count;\n" + function("main", "b"), b=function("b", "c"), c=function("c"))
        self.assertEqual(self.circles(), [])
        self.write("src/c.c", "extern int count;\nvoid c(void) { count++; }\n")
        self.assertEqual(self.circles(), [
            "a circle of 3 files:", "src/a.c -> src/b.c: b", "src/b.c -> src/c.c: c",
            "src/c.c -> src/a.c: count"])

    def test_every_circle_is_found_also_with_lto(self):
        self.configure(
            "add_compile_options(-flto)\nadd_library(all_four a.c b.c c.c d.c)",
            a=function("a", "b"), b=function("b", "a"), c=function("c", "d"), d=function("d", "c"))
        self.assertEqual(self.circles(), [
            "a circle of 2 files:", "a circle of 2 files:", "src/a.c -> src/b.c: b",
            "src/b.c -> src/a.c: a", "src/c.c -> src/d.c: d", "src/d.c -> src/c.c: c"])

    def test_the_object_of_a_deleted_source_is_not_read(self):
        self.configure("add_library(both a.c b.c)",
                       a=function("a", "b"), b=function("b", "a"))
        self.assertIn("a circle of 2 files:", self.circles())
        (self.top / "src/b.c").unlink()
        self.configure("add_library(both a.c)")
        self.assertTrue(list(self.top.glob("build/**/b.c.o")))
        self.assertEqual(self.circles(), [])

    def test_names_are_resolved_within_a_binary(self):
        self.configure(
            "add_executable(one a.c x.c)\nadd_executable(two b.c y.c)",
            a=function("main", "help") + function("report"), x=function("help"),
            b=function("help", "report") + function("main"), y=function("report"))
        self.assertEqual(self.circles(), [])

    def test_a_hook_is_not_what_its_callers_mean(self):
        self.write("src/preload/hook.c", function("sync", "ar_low") + function("ar_high"))
        self.configure("add_library(hooks SHARED preload/hook.c low.c)",
                       low=function("ar_low", "sync"))
        self.assertEqual(self.circles(), [])
        self.write("src/low.c", function("ar_low", "ar_high"))
        self.assertIn("src/low.c -> src/preload/hook.c: ar_high", self.circles())

    def test_a_check_of_nothing_does_not_pass(self):
        self.assertIn("is not a build folder", self.circles()[0])
        self.configure("")
        self.assertIn("compiles nothing", self.circles()[0])
        self.configure("add_library(objects OBJECT a.c)", a=function("a"))
        self.assertIn("no binary of src/ holds", self.circles()[0])
        self.configure("add_library(broken a.c)", a="not C")
        self.assertIn("check_calls: ninja failed in build", self.circles())


if __name__ == "__main__":
    harness.main()
