"""The benchmark driver's arithmetic and files. No speed is asserted."""

import itertools
import json
import re
import sys

import harness

sys.path.insert(0, str(harness.SOURCE / "bench"))
import counts  # noqa: E402
import report  # noqa: E402
import rounds  # noqa: E402
import run  # noqa: E402
from model import LATENCY, SECONDS, Quantity, Row, Run, at_least, at_most  # noqa: E402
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


def measure(rows, line_costs=(70,), count=3, extra=0):
    """The results of rows, where the probe finds these costs, and then the last for ever."""
    costs = itertools.chain(line_costs, itertools.repeat(line_costs[-1]))
    records = {}
    for cluster in run.clusters(rows):
        records |= dict.fromkeys(cluster, rounds.interleave(
            cluster, count, extra, lambda each: each.call(None), lambda: next(costs)))
    return [run.row_result("", row, records[row.comparisons[0]]) for row in rows]


class LikeRounds(harness.TestCase):
    def cells(self, ours, peer, line_costs, count, extra=0, limit=None, quantity=LATENCY):
        """From our figure on. self.log gets the order of the runs."""
        self.log = []
        row = Row("", "", quantity, scripted("a", self.log, *ours), scripted("b", self.log, *peer),
                  at_most(1), limit=limit and scripted("c", self.log, *limit))
        return report.cells(measure([row], line_costs, count, extra)[0])[1:]

    def test_the_ratio_is_the_median_of_the_pairs(self):
        self.assertEqual(self.cells([1, 4, 9], [2, 8, 3], [70], 3)[:4],
                         ["4 µs ±100%", "b", "3 µs ±100%", "0.50"])

    def test_runs_on_either_side_of_a_move_are_not_compared(self):
        self.assertEqual(self.cells([1, 8], [9, 4], [70, 70, 260, 260], 2),
                         ["8 µs", "b", "4 µs", "2.00", "≤ 1 ×", "MISSED", "260 ns, 1 pair", ""])

    def test_every_probe_around_a_pair_counts(self):
        for costs in ([92, 70, 70], [70, 92, 70], [70, 70, 92], [70, 81, 92]):
            self.assertEqual(self.cells([1], [2], costs, 1),
                             ["1 µs", "b", "2 µs", "no like pair", "≤ 1 ×", "", "", ""])
        self.assertEqual(self.cells([1], [2], [70, 80, 90], 1)[3:7],
                         ["0.50", "≤ 1 ×", "met", "80 ns, 1 pair"])

    def test_the_peer_may_come_first_in_a_pair(self):
        self.assertEqual(self.cells([9, 1], [2, 9], [260, 70, 70, 70, 260], 2)[:4],
                         ["1 µs", "b", "2 µs", "0.50"])

    def test_ratios_at_two_costs_are_kept_apart(self):
        costs = [70, 70, 70, 70, 260]
        self.assertEqual(self.cells([1, 9, 6, 6], [2, 9, 3, 3], costs, 4)[3:7],
                         ["2.00", "≤ 1 ×", "MISSED", "260 ns, 2 pairs; 0.50 at 70 ns"])

    def test_extra_rounds_stop_once_there_are_enough_pairs(self):
        for costs, order in (([70], "abab"), ([260, 260, 70], "ababab")):
            self.assertEqual(self.cells([1] * 9, [2] * 9, costs, 2, 5)[6], "70 ns, 2 pairs")
            self.assertEqual("".join(self.log), order)

    def test_extra_rounds_have_a_bound(self):
        self.assertEqual(self.cells([1] * 9, [2] * 9, [70, 260] * 9, 2, 3)[3], "no like pair")
        self.assertEqual("".join(self.log), "ab" * 5)

    def test_extra_rounds_repeat_only_what_lacks_pairs(self):
        cells = self.cells([1], [2, 4], [70, 70, 70, 260], 1, 5, limit=[9, 1])
        self.assertEqual("".join(self.log), "abccb")
        self.assertEqual(cells[3:], ["0.50", "≤ 1 ×", "met", "70 ns, 1 pair", "0.25 at 260 ns, c"])

    def test_runs_with_another_between_them_are_no_pair(self):
        a, b, c = (rounds.Sample(scripted(label, []), {}, (70, 70)) for label in "abc")
        comparison = Row("", "", LATENCY, a.run, b.run).comparisons[0]
        for samples, pairs in (([a, c, b], []), ([a, None, b], []), ([a, b, a], [(a, b)])):
            self.assertEqual(rounds.like_pairs(rounds.Record(samples), comparison), pairs)

    def test_counts_are_compared_at_any_cost(self):
        cells = self.cells([1], [2], [70, 260, 70], 1, 5, quantity=Quantity(LATENCY.key, "instr."))
        self.assertEqual(cells[3:], ["0.50", "≤ 1 ×", "met", "", ""])

    def test_each_round_puts_every_real_row_beside_its_peer(self):
        for cluster in run.clusters([row for _, row in run.named("ROWS")]):
            order = rounds.in_turn(cluster)
            adjacent = [*map(set, zip(order, order[1:])), *({each} for each in order)]
            for ours, peer, _ in cluster:
                self.assertIn({ours, peer}, adjacent)


class Bench(harness.TestCase):
    def test_rows_share_interleaved_runs(self):
        log = []
        ours, peer = scripted("a", log, 3, 9, 4), scripted("b", log, 2, 2, 1)
        apart = scripted("c", log, 1, 1, 1)
        rows = [Row("", "", LATENCY, ours, peer, at_most(1.9)), Row("", "", LATENCY, apart),
                Row("", "", LATENCY, ours, target=at_least(4))]
        first, _, last = measure(rows)
        self.assertEqual("".join(log), "cccababab")
        self.assertEqual(report.cells(first)[1:],
                         ["4 µs ±75%", "b", "2 µs ±25%", "4.00", "≤ 1.9 ×", "MISSED",
                          "70 ns, 3 pairs", ""])
        self.assertEqual(report.cells(last)[5:], ["≥ 4 µs", "met", "", ""])

    def test_a_run_that_fails_meets_no_target(self):
        runs = scripted("a", [], 1, ProgramError("broke")), scripted("b", [], Unavailable("absent"))
        result, = measure([Row("", "", LATENCY, *runs, at_most(9))], extra=3)
        self.assertEqual(report.cells(result)[1:],
                         ["failed", "b", "skipped", "", "≤ 9 ×", "", "", ""])

    def test_cliffs_forgive_only_the_caches(self):
        ours = {"8": 1, "64": 10, "1024": 4}
        self.assertAlmostEqual(kept_percent(ours, {"8": 5, "64": 50, "1024": 90}), 40)
        self.assertAlmostEqual(kept_percent(ours, {"8": 5, "64": 50, "1024": 25}), 80)

    def test_results_reach_the_docs(self):
        folder = self.folder()
        for pattern in ("growth.idle_cpu", "events.round_trip$"):
            self.call(*RUN, "--quick", "--merge", "--output", folder, pattern)
        path, page, readme = (folder / name
                              for name in ("results.json", "docs/performance.md", "README.md"))
        results = json.loads(path.read_text())
        self.assertEqual([row["name"] for row in results["rows"]],
                         ["events.round_trip", "growth.idle_cpu"])
        stale = f"before\n{report.BEGIN}\nstale\n{report.END}\nafter\n"
        page.parent.mkdir()
        page.write_text(stale)
        readme.write_text("no place")
        self.assertIn("too rough", report.publish(path, folder))
        path.write_text(json.dumps({**results, "seconds": SECONDS}))
        self.assertIn("README.md lacks the lines", report.publish(path, folder))
        self.assertEqual(page.read_text(), stale)
        readme.write_text(stale)
        self.assertIsNone(report.publish(path, folder))
        self.assertIn(", eventfd and shared memory |", page.read_text())
        for text in (page.read_text(), readme.read_text()):
            self.assertRegex(text, r"(?s)^before\n.*`epoll` \|.*, loopback TCP .*\nafter\n$")
            self.assertNotRegex(text, r"(?i)stale|target|\bmet\b|missed")

    def test_published_rows_exist(self):
        self.assertLessEqual(report.PUBLISHED, {row.name for _, row in run.named("ROWS")})

    def test_main_picks_the_published_rows_and_the_plots_but_not_all(self):
        main, every = ({line.split()[0] for line in self.call(*RUN, "--list", word).stdout
                        .splitlines()} for word in ("main", ""))
        self.assertLess(report.PUBLISHED | {plot.name for _, plot in run.named("PLOTS")}, main)
        self.assertLess(main, every)
        for pattern in run.MAIN:
            self.assertTrue(any(re.fullmatch(pattern, name) for name in main), pattern)

    def test_the_pages_have_a_place_for_results(self):
        for page in ("README.md", "docs/performance.md"):
            self.assertRegex((harness.SOURCE / page).read_text(),
                             f"(?s){report.BEGIN}.*{report.END}")

    def test_servers_and_threads_get_their_messages(self):
        self.call(*RUN, "--quick", "--output", self.folder(),
                  r"events.server_50|threads\.|storage.*off")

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
