#!/usr/bin/env python3
"""Runs CTest, says why each skipped test was skipped, and ends with the counts.

Usage: run_tests.py BUILD [CTEST_ARGUMENT...]
"""

import re
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree


def was_skipped(case: ElementTree.Element) -> bool:
    """CTest also reports a test whose program is missing as skipped. That one has failed."""
    mark = case.find("skipped")
    return mark is not None and mark.get("message", "").startswith("SKIP_")


def skip_reason(case: ElementTree.Element) -> str:
    """The last line of the output, apart from a suite's own counts."""
    output = case.findtext("system-out", "").strip().splitlines()
    lines = [line for line in output if not re.match(r"\d+ passed, ", line)]
    return lines[-1] if lines else "no reason given"


def main(build: Path, arguments: list[str]) -> int:
    report = build.resolve() / "test-results.xml"
    report.unlink(missing_ok=True)
    command = ["ctest", "--output-on-failure", "--no-tests=error", "--timeout", "300"]
    status = subprocess.call([*command, "--output-junit", str(report), *arguments], cwd=build)

    cases = list(ElementTree.parse(report).iter("testcase")) if report.exists() else []
    passed = sum(case.get("status") == "run" for case in cases)
    skipped = [case for case in cases if was_skipped(case)]
    failed = len(cases) - passed - len(skipped)
    for case in skipped:
        print(f"skipped {case.get('name')}: {skip_reason(case)}")
    print(f"{passed} passed, {failed} failed, {len(skipped)} skipped")
    return 1 if status or failed or not passed else 0


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    sys.exit(main(Path(sys.argv[1]), sys.argv[2:]))
