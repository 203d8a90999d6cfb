"""Prints "N passed, N failed, N skipped" for JUnit reports, and fails if a test did."""

import argparse
import sys
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree


def outcome(case: ElementTree.Element) -> str:
    if case.find("failure") is not None or case.find("error") is not None:
        return "failed"
    return "skipped" if case.find("skipped") is not None else "passed"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reports", nargs="+", type=Path, help="a missing one counts as a failure")
    parser.add_argument("--failed", type=int, default=0, help="failures of checks that write no report")
    arguments = parser.parse_args()

    counts = Counter({"failed": arguments.failed})
    for report in arguments.reports:
        if report.exists():
            counts.update(outcome(case) for case in ElementTree.parse(report).iter("testcase"))
        else:
            counts["failed"] += 1
    print(f"{counts['passed']} passed, {counts['failed']} failed, {counts['skipped']} skipped")
    return 1 if counts["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
