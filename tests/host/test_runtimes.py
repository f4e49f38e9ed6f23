"""Runtimes with a SIGSEGV handler of their own work as ever, and so does the device in them."""


import harness
from harness import BUILD, SOURCE

HERE = SOURCE / "tests/host"


class Runtimes(harness.TestCase):
    def crash_with_sanitizer(self, *flags):
        program = self.folder() / "crasher"
        compiler = ["cc", "-g", "-fsanitize=address", *flags, "-o", program]
        if self.call(*compiler, "-xc", "-", input="int main(){}", status=None).returncode:
            self.skipTest("cc has no AddressSanitizer")
        self.call(*compiler, HERE / "crasher.c", HERE / "late_write.c",
                  *(SOURCE / f"tests/harness/{name}.c" for name in ("check", "pair", "qp")),
                  f"-I{SOURCE}/src", f"-I{SOURCE}/tests", "-D_GNU_SOURCE", "-libverbs")
        result = self.with_device(program, status=1)
        self.assertEqual(result.stdout, "the device's faults were caught\n", result.stderr)
        self.assertEqual(result.stderr.count("ERROR: AddressSanitizer"), 1)
        self.assertRegex(result.stderr, r"SEGV on unknown address 0x0*8 ")
        self.assertRegex(result.stderr, r"#0 \S+ in own_mistake")

    def test_address_sanitizer(self):
        self.crash_with_sanitizer()

    def test_address_sanitizer_in_the_program(self):
        """Its wrappers then come before the library's, and not after."""
        self.crash_with_sanitizer("-static-libasan")

    def test_jvm(self):
        self.need("javac")
        result = self.with_device("java", "-XX:-UsePerfData", HERE / "Nulls.java",
                                  BUILD / "tests/libnulls.so", cwd=self.folder())
        self.assertEqual(result.stdout, "15\n", result.stderr)


harness.main()
