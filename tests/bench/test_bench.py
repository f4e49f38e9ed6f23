"""The benchmark driver's arithmetic and files. No speed is asserted."""

import json
import sys

import harness

sys.path.insert(0, str(harness.SOURCE / "bench"))
import counts  # noqa: E402
import report  # noqa: E402
import run  # noqa: E402
from model import LATENCY, Row, Run, at_least, at_most  # noqa: E402
from rig import ProgramError, Unavailable, need_memory  # noqa: E402
from rows.growth import kept_percent  # noqa: E402

RUN = [sys.executable, harness.SOURCE / "bench/run.py", "--build", harness.BUILD]


def scripted(label, log, *values):
    remaining = list(values)

    def call(_):
        log.append(label)
        if isinstance(remaining[0], Exception):
            raise remaining[0]
        return {LATENCY.key: remaining.pop(0)}

    return Run(label, (), call)


class Bench(harness.TestCase):
    def test_rows_share_interleaved_runs(self):
        log = []
        ours, peer = scripted("a", log, 3, 9, 4), scripted("b", log, 2, 2, 1)
        apart = scripted("c", log, 1, 1, 1)
        rows = [Row("", "", LATENCY, ours, peer, at_most(1.9)), Row("", "", LATENCY, apart),
                Row("", "", LATENCY, ours, target=at_least(4))]
        outcomes = {}
        for runs in run.clusters(rows):
            outcomes |= run.interleave(None, runs, 3)
        self.assertEqual("".join(log), "cccabbaab")
        first, _, last = (run.row_result("", row, outcomes) for row in rows)
        self.assertEqual(report.cells(first)[1:],
                         ["4 µs ±75%", "b", "2 µs ±25%", "2.00", "≤ 1.9 ×", "MISSED"])
        self.assertEqual(report.cells(last)[5:], ["≥ 4 µs", "met"])

    def test_a_run_that_fails_meets_no_target(self):
        runs = scripted("a", [], 1, ProgramError("broke")), scripted("b", [], Unavailable("absent"))
        result = run.row_result("", Row("", "", LATENCY, *runs, at_most(9)),
                                run.interleave(None, runs, 3))
        self.assertEqual(report.cells(result)[1:], ["failed", "b", "skipped", "", "≤ 9 ×", ""])

    def test_cliffs_forgive_only_the_caches(self):
        ours = {"8": 1, "64": 10, "1024": 4}
        self.assertAlmostEqual(kept_percent(ours, {"8": 5, "64": 50, "1024": 90}), 40)
        self.assertAlmostEqual(kept_percent(ours, {"8": 5, "64": 50, "1024": 25}), 80)

    def test_results_reach_the_docs(self):
        folder = self.folder()
        for pattern in ("growth.idle_cpu", "local.send_lat_floor"):
            self.call(*RUN, "--quick", "--merge", "--output", folder, pattern)
        path, page = folder / "results.json", folder / "performance.md"
        results = json.loads(path.read_text())
        self.assertEqual([row["name"] for row in results["rows"]],
                         ["local.send_lat_floor", "growth.idle_cpu"])
        page.write_text(f"before\n{report.BEGIN}\nstale\n{report.END}\nafter\n")
        self.assertIn("too rough", report.publish(path, folder))
        path.write_text(json.dumps({**results, "seconds": 1}))
        self.assertIsNone(report.publish(path, folder))
        self.assertRegex(page.read_text(), r"(?s)^before\n.*, cache-line ping-pong \|.*\nafter\n$")
        self.assertNotRegex(page.read_text(), r"(?i)stale|target|\bmet\b|missed")

    def test_published_rows_exist(self):
        self.assertLessEqual(report.PUBLISHED, {row.name for _, row in run.named("ROWS")})

    def test_a_count_past_its_budget_or_without_one_fails(self):
        results = {"send 8": {"instructions": 100, "system_calls": 0}}
        self.assertEqual(counts.problems(results, {"send 8": 100}), [])
        for budget in ({"send 8": 99}, {"write 8": 100}):
            self.assertRegex(counts.problems(results, budget)[0], "send 8 takes 100 instructions")

    def test_a_lack_of_memory_is_explained(self):
        need_memory(1)
        with self.assertRaisesRegex(Unavailable, "needs 1048576.0 GiB of memory"):
            need_memory(1 << 50)

    def test_receivers_find_the_data_that_they_read(self):
        self.call(*RUN, "--quick", "--output", self.folder(), "consumed.*_64k")

    def test_an_unknown_row_is_refused(self):
        self.assertIn("No name matches 'nothing'", self.call(*RUN, "nothing", status=1).stderr)


if __name__ == "__main__":
    harness.main()
