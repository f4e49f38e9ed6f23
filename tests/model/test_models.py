"""Checks each model with Spin: it must hold as it is, and fail without any one of its parts."""

import re
from pathlib import Path

import harness

MODELS = Path(__file__).resolve().parent


class Models(harness.TestCase):
    def check(self, name, *included):
        """The parts of `included` files count as the model's own."""
        self.need("spin", "gcc")
        folder = self.folder()
        model = MODELS / f"{name}.pml"
        self.call("spin", "-a", model, cwd=folder)
        self.call("gcc", "-w", "-DSAFETY", "-DNOFAIR", "-DVECTORSZ=2048", "-DMEMLIM=1024",
                  "-o", "pan", "pan.c", cwd=folder)

        def search(mutant):
            return self.call("./pan", "-w18", "-n", cwd=folder, env={"MUTANT": mutant}).stdout

        report = search(0)
        self.assertIn("errors: 0\n", report)
        self.assertNotRegex(report, "Search not completed|depth too small")

        text = "".join((MODELS / f"{file}.pml").read_text() for file in (name, *included))
        mutants = re.findall(r"#define (WITHOUT_\w+) \(mutant == (\d+)\)", text)
        self.assertTrue(mutants)
        for part, number in mutants:
            with self.subTest(part):
                # A history that overflows is a fault of the model, and would prove nothing.
                self.assertRegex(search(number), "assertion violated (?!- invalid array index)")

    def test_ring(self):
        self.check("ring")

    def test_doorbell(self):
        self.check("doorbell")

    def test_polling(self):
        self.check("polling")

    def test_arming(self):
        self.check("arming")

    def test_wake(self):
        self.check("wake", "channel")

    def test_acks(self):
        self.check("acks")

    def test_futex(self):
        self.check("futex")

    def test_guard(self):
        self.check("guard")

    def test_synchronize(self):
        self.check("synchronize")

    def test_revoke(self):
        self.check("revoke")

    def test_split(self):
        self.check("split")

    def test_packet_ring(self):
        self.check("packet_ring")


if __name__ == "__main__":
    harness.main()
