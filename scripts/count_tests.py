"""Prints "N passed, N failed, N skipped" for JUnit reports, and fails if a test did.

Before that it repeats what each failed test said, as Meson shows only the end of a program's output.
"""

import argparse
import sys
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

#: Of each failure's message.
SHOWN_CHARACTERS = 1500


def failures_of(case: ElementTree.Element) -> list[ElementTree.Element]:
    return case.findall("failure") + case.findall("error")


def outcome(case: ElementTree.Element) -> str:
    if failures_of(case):
        return "failed"
    return "skipped" if case.find("skipped") is not None else "passed"


def show_first_failure(case: ElementTree.Element) -> None:
    for failure in failures_of(case)[:1]:
        message = failure.get("message") or failure.text or ""
        print(f"FAILED {case.get('classname')}.{case.get('name')}: {message[:SHOWN_CHARACTERS]}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reports", nargs="+", type=Path, help="a missing one counts as a failure")
    parser.add_argument("--failed", type=int, default=0, help="failures of checks that write no report")
    arguments = parser.parse_args()

    counts = Counter({"failed": arguments.failed})
    for report in arguments.reports:
        if not report.exists():
            print(f"FAILED: there is no {report}")
            counts["failed"] += 1
            continue
        for case in ElementTree.parse(report).iter("testcase"):
            counts[outcome(case)] += 1
            show_first_failure(case)
    print(f"{counts['passed']} passed, {counts['failed']} failed, {counts['skipped']} skipped")
    return 1 if counts["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
