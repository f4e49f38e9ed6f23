"""Each way to get anyrdma, tried outside the checkout and with the build folder out of reach."""

import re
import shutil

import harness
from harness import ANYRDMA, BUILD, SOURCE

CONSUMER = SOURCE / "tests/install/consumer"

# In a network of its own, so that perftest's usual port is free.
USE = r"""
set -e
await_port() { until ss -ltn | grep -q ":$1"; do kill -0 $!; sleep 0.05; done; }
mount -t tmpfs none "$BUILD"
mount -t tmpfs none "$SOURCE"
ip link set lo up
anyrdma run -- timeout 60 ib_write_bw -F -n 100 >/dev/null &
await_port 18515
anyrdma run -- ib_write_bw -F -n 100 127.0.0.1 | grep '^ 65536 '
wait $!
for command in $(anyrdma --help | sed -n 's/^  \([a-z]\+\).*/\1/p'); do
    anyrdma "$command" --help >/dev/null 2>&1
    man "anyrdma-$command" | grep -q "anyrdma $command"
done
flags="$(pkg-config --cflags --libs anyrdma) $MORE_FLAGS"
for end in server client; do cc "$EXAMPLES/echo_$end.c" -o $end $flags; done
anyrdma run -- timeout 60 ./server 7000 127.0.0.1 >/dev/null 2>&1 &
trap "kill $!" EXIT
await_port 7000
echo there and back | anyrdma run -- ./client 127.0.0.1 7000
cmake -S consumer -B by-cmake -G Ninja
cmake --build by-cmake
cd by-cmake && ctest --no-tests=error --output-on-failure
"""


class Install(harness.TestCase):
    def use(self, prefix, more_flags=""):
        self.need_namespaces()
        work = self.folder()
        shutil.copytree(CONSUMER, work / "consumer")
        result = self.call("unshare", "-Urmn", "sh", "-c", USE, cwd=work, env={
            "BUILD": BUILD, "SOURCE": SOURCE, "PATH": f"{prefix}/bin:/usr/bin:/bin:/usr/sbin",
            "PKG_CONFIG_PATH": prefix / "lib/pkgconfig", "MANPATH": prefix / "share/man",
            "EXAMPLES": prefix / "share/doc/anyrdma/examples", "MORE_FLAGS": more_flags})
        self.assertIn("\nthere and back\n", result.stdout)

    def package(self, generator, pattern):
        folder = self.folder()
        self.call("cpack", "-G", generator, "-B", folder, cwd=BUILD)
        (file,) = folder.glob(pattern)
        return file

    def link_flags(self, prefix):
        return self.call("pkg-config", "--libs", "anyrdma",
                         env={"PKG_CONFIG_PATH": prefix / "lib/pkgconfig"}).stdout

    def test_documented_build_line_in_a_home_folder(self):
        home = self.folder()
        self.call("cmake", "--install", BUILD, "--prefix", home / ".local")
        shutil.copy(CONSUMER / "consumer.c", home / "program.c")
        manual = (SOURCE / "docs/install.md").read_text()
        script = re.search(r"## Building against the kit\s+```sh\n(.*?)```", manual, re.S)[1]
        self.assertIn(re.search("^cc .*", script, re.M)[0], (SOURCE / "docs/kit.md").read_text())
        user = ("env", "-i", f"HOME={home}", f"PATH={home}/.local/bin:/usr/bin:/bin")
        self.assertIn("made a pool on anyrdma0", self.call(*user, "sh", "-ec", script, cwd=home).stdout)
        # It loads without the command too. Whether it then finds a device depends on the machine.
        self.assertIn(self.call(*user, home / "a.out", status=None).returncode, (0, 1))
        self.assertRegex(self.call(*user, "anyrdma", "doctor", home / "a.out").stdout,
                         r"ok +\S*a.out can be given")

    def test_run_path_only_where_the_loader_does_not_search(self):
        searched = self.call("/sbin/ldconfig", "-NXv").stdout
        for prefix, needed in (("usr", False), ("usr/", False), ("home/user/usr", True),
                               ("usr/local", not re.search("^/usr/local/lib:", searched, re.M))):
            stage = self.folder()
            self.call("cmake", "--install", BUILD, "--prefix", f"/{prefix}", env={"DESTDIR": stage})
            self.assertEqual("-rpath" in self.link_flags(stage / prefix), needed, prefix)

    def test_prefix_and_destdir(self):
        stage = self.folder()
        self.call("cmake", "--install", BUILD, "--prefix", "/opt/rdma", env={"DESTDIR": stage})
        self.assertEqual([path.name for path in stage.iterdir()], ["opt"])
        self.use(stage / "opt/rdma")

    def test_deb(self):
        package, root = self.package("DEB", "anyrdma_*.deb"), self.folder()
        self.assertIn("libibverbs1", self.call("dpkg-deb", "--field", package, "Depends").stdout)
        self.call("dpkg-deb", "--extract", package, root)
        self.assertNotIn("-rpath", self.link_flags(root / "usr"))
        # The package is not where it belongs, so the loader has to be told.
        self.use(root / "usr", f"-Wl,-rpath,{root}/usr/lib")

    def test_tarball(self):
        root = self.folder()
        self.call("tar", "-xf", self.package("TGZ", "*.tar.gz"), "-C", root, "--strip-components=1")
        self.use(root)

    def test_fetch_content(self):
        head = self.call("git", "-C", SOURCE, "rev-parse", "HEAD", status=None)
        if head.returncode:
            self.skipTest("the source is not a git checkout")
        build = self.folder()
        self.call("cmake", "-S", CONSUMER, "-B", build, "-G", "Ninja", "-DCMAKE_BUILD_TYPE=Debug",
                  f"-DREPOSITORY={SOURCE.as_uri()}", f"-DCOMMIT={head.stdout.strip()}")
        self.call("cmake", "--build", build, "-j2", "--target", "consumer", "anyrdma_cli",
                  timeout=500)
        self.assertIn("out of 1\n", self.call("ctest", "--output-on-failure", cwd=build).stdout)

    def test_kit_exports_only_versioned_public_names(self):
        lines = self.call("nm", "-D", "--defined-only", BUILD / "lib/libanyrdma.so").stdout
        names = [line.split()[2] for line in lines.splitlines() if line.split()[1] != "A"]
        self.assertTrue(names)
        self.assertEqual([n for n in names if not re.fullmatch(r"anyrdma_\w+@@?ANYRDMA_\S+", n)], [])

    def test_completion(self):
        def offered(*words):
            script = """source "$0"; COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
                        _anyrdma "$1"; echo "${COMPREPLY[*]}" """
            return self.call("bash", "-c", script, SOURCE / "packaging/completion.bash", ANYRDMA,
                             *words).stdout.split()

        self.assertEqual(offered("ru"), ["run"])
        self.assertEqual(offered("run", "--zero"), ["--zerocopy"])
        self.assertEqual(offered("run", "--zerocopy", "a"), ["auto", "always"])
        self.assertEqual(offered("env", "--link-layer", "=", "i"), ["ib"])
        self.assertEqual(offered("cluster", "res"), ["restart", "resume"])
        self.assertEqual(offered("cluster", "partition", "--one"), ["--one-way"])
        self.assertEqual(offered("run", "--", "ls", "--zero"), [])


harness.main()
