"""The vendors' libraries of direct verbs: every function that can be given an object of ours.

PROGRAMS_PREFIX names another installation of rdma-core to test.
"""

import errno
import os
import re
from pathlib import Path

import harness
from harness import ANYRDMA, BUILD

LIBRARY = BUILD / "lib/libanyrdma-preload.so"
PREFIX = os.environ.get("PROGRAMS_PREFIX")
HEADERS = Path(PREFIX or "/usr") / "include/infiniband"
FLAGS = [f"-I{PREFIX}/include", f"-L{PREFIX}/lib", f"-Wl,-rpath,{PREFIX}/lib"] if PREFIX else []
OBJECTS = ("device", "context", "pd", "mr", "dm", "cq", "cq_ex", "srq", "qp", "qp_ex", "ah")
# libionic has its own ways to say that a device is not its own.
IONIC_REFUSALS = (0, errno.EPERM)


def argument_lists(header, parameters):
    """One for each way to hand the function an object of ours, by itself or inside a struct."""
    structs = [re.search(r"struct (\w+) *\*|$", parameter)[1] for parameter in parameters]
    plain = [struct[4:] if struct and struct[4:] in OBJECTS and struct.startswith("ibv_") else
             "(void *)zeros" if re.search(r"[*[]", parameter) else "0"
             for struct, parameter in zip(structs, parameters)]
    if set(plain) & set(OBJECTS):
        return [plain]
    body = re.search(rf"^struct {structs[0]} {{(.*?)^}};", header, re.M | re.S)
    members = re.findall(r"struct ibv_(\w+)\s*\*(\w+);", body[1]) if body else []
    return [[f"&(struct {structs[0]}){{.{kind}.in = {kind}}}", f"{structs[0]}_{kind}".upper()]
            if member == "in" else [f"&(struct {structs[0]}){{.{member} = {kind}}}", *plain[1:]]
            for kind, member in members
            if kind in OBJECTS and (member == "in" or structs[0].endswith("_attr"))]


class Vendors(harness.TestCase):
    def exports(self, library):
        """Each function's default version, which is empty if it has none."""
        symbols = self.call("nm", "-D", "--defined-only", library).stdout
        return dict(re.findall(r" T (\w+)(?:@@(\S+))?$", symbols, re.M))

    def write_calls(self, folder):
        """Returns the libraries, and the name and result type of each call."""
        libraries, includes, calls, expected = [], [], [], []
        for path in sorted(HEADERS.glob("*dv.h")):
            name = re.sub("_?dv", "", path.stem)
            library = f"lib{name}.so.1"
            found = self.call("gcc", f"-print-file-name={library}").stdout.strip()
            header = re.sub(r"/\*.*?\*/", "", path.read_text(), flags=re.S)
            libraries.append(f"-l{name}")
            includes.append(f"#include <infiniband/{path.name}>\n")
            for function, version in self.exports(f"{PREFIX}/lib/{library}" if PREFIX
                                                  else found).items():
                # One that later headers hide behind a macro is declared by its successor's name.
                declared = re.search(rf"^(\w[\w ]*[\s*]+)(?:__)?{function}\(([^;{{]*)\);",
                                     header, re.M)
                self.assertTrue(declared, function)
                for arguments in argument_lists(header, declared[2].split(",")):
                    calls.append(f'CALL("{library}", {function}, "{version}", '
                                 f'{", ".join(arguments)})\n')
                    expected.append((function, declared[1].strip()))
        (folder / "headers.h").write_text("".join(includes))
        (folder / "calls.h").write_text("".join(calls))
        return libraries, expected

    def check(self, name, kind, result, error):
        if name.startswith("ionic"):
            self.assertIn(result, IONIC_REFUSALS, name)
        elif kind == "bool":
            self.assertEqual(result, 0, name)
        elif kind.endswith("*"):
            self.assertEqual((result, error), (0, errno.EOPNOTSUPP), name)
        elif name.endswith("_fd"):
            self.assertEqual((result, error), (-1, errno.EOPNOTSUPP), name)
        else:
            self.assertEqual(abs(result), errno.EOPNOTSUPP, name)

    def test_every_function_refuses_our_objects(self):
        folder = self.folder()
        libraries, expected = self.write_calls(folder)
        self.assertLessEqual({"mlx5dv_init_obj", "mlx5dv_create_mkey", "mlx4dv_query_device"},
                             {name for name, _ in expected})
        for how, flags in (("linked", ["-DLINKED", *libraries]), ("dlsym", []), ("dlvsym", [])):
            self.call("gcc", "-xc", Path(__file__).with_name("caller.c.in"), "-I", folder, *FLAGS,
                      *flags, "-libverbs", "-o", folder / how)
            for options in ((), ("--imitate", "connectx-5")):
                said = self.call(ANYRDMA, "run", *options, "--", folder / how, how)
                lines = [line.split() for line in said.stdout.splitlines()]
                self.assertEqual(([line[0] for line in lines], said.stderr),
                                 ([name for name, _ in expected], ""))
                for (name, kind), (_, result, error) in zip(expected, lines):
                    self.check(name, kind, int(result), int(error))

    def test_calls_for_other_devices_reach_the_library(self):
        """Each stand-in returns the length of its name."""
        folder = self.folder()
        names = [name for name in self.exports(LIBRARY) if "dv_" in name]
        libraries = {name: f"lib{name.partition('dv_')[0]}.so.1" for name in names}
        self.assertIn("mlx4dv_query_device", names)
        for library in set(libraries.values()):
            self.call("gcc", "-xc", "-", "-shared", f"-Wl,-soname,{library}", "-o",
                      folder / library,
                      input="".join(f"long {name}(void *a) {{ return {len(name)}; }}"
                                    for name in names if libraries[name] == library))
        calls = "".join(f'call("{folder / libraries[name]}", "{name}");' for name in names)
        self.call("gcc", "-xc", "-", "-libverbs", "-o", folder / "program", input=f"""
            #include <dlfcn.h>
            #include <infiniband/verbs.h>
            #include <stdio.h>
            static void *other[64] = {{other}};
            static void call(const char *library, const char *name) {{
                int (*function)(void *, long, long) = dlsym(dlopen(library, RTLD_NOW), name);
                printf("%d\\n", function(other, 1, 0));
            }}
            int main(void) {{ ibv_get_device_list(NULL); {calls} }}""")
        self.assertEqual(self.with_device(folder / "program").stdout.split(),
                         [str(len(name)) for name in names])


if __name__ == "__main__":
    harness.main()
