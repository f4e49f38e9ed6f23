"""Programs that never use RDMA behave the same with the library as without."""

import re
import sys

import harness
from harness import ANYRDMA, BUILD

SHELL = r"""
exec 3>a 9>b; echo three >&3; echo nine >&9; exec 3>&- 9>&-
(umask 027; : >c; mkdir d); ln -s a l; stat -c '%n %a %F' *; cat a b l missing
trap 'echo trapped' USR1; kill -USR1 $$; yes | head -1; test -r /dev/null && echo /dev/nul[l]
find . | sort; tar cf - a d | tar tf -; ls /sys/class/net /proc/self/fd; exit 7
"""

PYTHON = r"""
import ctypes, mmap, multiprocessing, os, subprocess, tempfile
libc = ctypes.CDLL(None, use_errno=True)
print(libc.open(None, 0), ctypes.get_errno(), libc.access(1, 0), ctypes.get_errno())
print(libc.closedir(None), ctypes.CDLL("libm.so.6").ilogb(ctypes.c_double(1024)))
with tempfile.TemporaryFile() as file:
    print(file.fileno(), oct(os.fstat(file.fileno()).st_mode))
memory = mmap.mmap(-1, 8192, flags=mmap.MAP_PRIVATE)
memory[0] = 1
memory.madvise(mmap.MADV_DONTNEED)
print(memory[0], os.listdir("/proc/self/task") == [str(os.getpid())], os.listdir("/proc/self/fd"))
with multiprocessing.get_context("fork").Pool(2) as pool:
    print(pool.map(abs, [-1, -2]), subprocess.getoutput("echo child"))
os.stat("/sys/missing")
"""

NODE = r"""
const fs = require("fs");
fs.writeFileSync("a", "text");
console.log(fs.statSync("a").size, fs.readdirSync("."), fs.existsSync("/dev/missing"));
console.log(require("child_process").execSync("cat a").toString());
new (require("worker_threads").Worker)("console.log(6 * 7)", { eval: true });
"""


class Bystanders(harness.TestCase):
    def same(self, *command, status=0):
        self.need(command[0])
        plain = self.call(*command, status=status, cwd=self.folder())
        loaded = self.with_device(*command, status=status, cwd=self.folder())
        self.assertTrue(plain.stdout)
        self.assertEqual((loaded.stdout, loaded.stderr), (plain.stdout, plain.stderr))

    def test_shells(self):
        self.same("sh", "-c", SHELL, status=7)
        self.same("bash", "-c", SHELL, status=7)

    def test_compiler(self):
        self.same("sh", "-c", """printf '#include <stdio.h>\\nint main(){puts("built");}' >a.c &&
                                 cc -O2 a.c && ./a.out && cksum a.out""")

    def test_python(self):
        self.same(sys.executable, "-c", PYTHON, status=1)

    def test_node(self):
        self.same("node", "-e", NODE)

    def test_other_files_cost_few_system_calls(self):
        self.need("strace")
        top = self.folder()
        for number in range(50):
            (top / str(number)).mkdir()

        def added(*command):
            traced = ("strace", "-e", "trace=%file,%%stat,prlimit64", *command)
            return (self.with_device(*traced).stderr.count("\n") -
                    self.call(*traced).stderr.count("\n"))

        loading = added("true")
        self.assertEqual(added("cat", "/dev/null"), loading)
        self.assertLess(added("find", top, "-name", "none"), loading + 60)  # an fstat for each

    def test_start_costs_one_mapping(self):
        """What keeps the start fast: no other library to load, and next to no code to run."""
        library = BUILD / "lib/libanyrdma-preload.so"
        for file in (ANYRDMA, library):
            needed = re.findall(r"NEEDED.*\[(.*)\]", self.call("readelf", "-d", file).stdout)
            self.assertEqual([name for name in needed if not name.startswith("ld-")], ["libc.so.6"])
        # The compiler's own start-up code, its look at the CPU's features, and one getenv of ours.
        size = re.search(r"INIT_ARRAYSZ\) +(\d+)", self.call("readelf", "-d", library).stdout)
        self.assertLessEqual(int(size[1]), 3 * 8)


harness.main()
