"""Runs one step of the tuning kit, and records what it prints as lines of JSON: REPORT TITLE SECONDS COMMAND..."""

import csv
import json
import subprocess
import sys
import time
from collections import deque
from collections.abc import Iterable, Iterator

#: How `timeout` says that it ended the command.
TIMED_OUT = 124


def results_in(lines: Iterable[str], other_lines: deque[str]) -> Iterator[dict[str, object]]:
    """The lines that are JSON, and the rows of ncu's table, as they come."""
    ncu_columns: list[str] = []
    for line in lines:
        if line.startswith('{"'):
            yield json.loads(line)
        elif line.startswith('"ID",'):
            ncu_columns = next(csv.reader([line]))
        elif ncu_columns and line.startswith('"'):
            row = dict(zip(ncu_columns, next(csv.reader([line])), strict=True))
            if row["ID"]:  # The row without one has the units.
                yield {name: value for name, value in row.items() if name == "Kernel Name" or name.endswith(".sum")}
        else:
            other_lines.append(line)


def main(report: str, title: str, seconds: str, *command: str) -> int:
    def record(fields: dict[str, object]) -> None:
        line = json.dumps({"step": title, **fields})
        print(line, flush=True)
        with open(report, "a") as file:
            print(line, file=file)

    start = time.monotonic()
    last_lines: deque[str] = deque(maxlen=100)
    limited = ["timeout", "-k", "2", seconds, *command]
    with subprocess.Popen(
        limited, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace"
    ) as run:
        for result in results_in(run.stdout or [], last_lines):
            record(result)
    outcome = {0: "passed", TIMED_OUT: "ran out of time"}.get(run.returncode, f"failed with status {run.returncode}")
    record({"outcome": outcome, "seconds": round(time.monotonic() - start), "output": "".join(last_lines)})
    return 0 if run.returncode == 0 else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
