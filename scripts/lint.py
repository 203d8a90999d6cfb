"""Checks the format and lint of the given files, or of all. Any warning fails."""

import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

import tidy
from tidy import ROOT

FOLDERS = ["include", "src", "python", "tools", "tests", "bench", "examples", "scripts", "subprojects/ptxsim"]
#: The folders of src/. Each may include only itself and those before it.
LAYERS = "base runtime io formats storage table cache pack graph sampling ops embedding passes loader dataset"
SHELL_SCRIPTS = [ROOT / "dev", ROOT / ".ci/run"]


def all_files() -> list[Path]:
    return SHELL_SCRIPTS + sorted(path for folder in FOLDERS for path in (ROOT / folder).rglob("*"))


def commands(files: list[Path]) -> list[list[str]]:
    native = [path for path in files if path.suffix in (".h", ".hpp", ".cuh", ".cpp", ".cu")]
    python = [path for path in files if path.suffix in (".py", ".pyi")]
    shell = [path for path in files if path.suffix == ".sh" or path in SHELL_SCRIPTS]
    tools = [
        (["clang-format-19", "--dry-run", "--Werror"], native),
        (["ruff", "check"], python),
        (["ruff", "format", "--check"], python),
        (["mypy"], [path for path in python if not path.is_relative_to(ROOT / "tests")]),
        (["shellcheck", "--external-sources"], shell),
    ]
    return [[*tool, *map(str, paths)] for tool, paths in tools if paths]


def includes_from_later_layers(files: list[Path]) -> str:
    layers, source = LAYERS.split(), ROOT / "src"
    found = []
    for path in files:
        if path.is_file() and path.parent != source and path.is_relative_to(source):
            later = layers[layers.index(path.relative_to(source).parts[0]) + 1 :]
            included = re.findall(r'#include "(\w+)/', path.read_text())
            found += [f"{path} includes from {layer}/, which is a later layer" for layer in included if layer in later]
    return "\n".join(found)


def warnings_of(command: list[str]) -> str:
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    return "" if result.returncode == 0 else f"{result.stdout}{result.stderr}{command[0]} failed"


def main() -> int:
    files = [Path(name).resolve() for name in sys.argv[1:]] or all_files()
    for path in files:
        if not path.exists() or not path.is_relative_to(ROOT):
            sys.exit(f"lint: the project has no {path}")
    failed = 0
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        checks = [pool.submit(warnings_of, command) for command in commands(files)]
        checks.append(pool.submit(includes_from_later_layers, files))
        sources = [path for path in files if path.suffix in (".cpp", ".cu")]
        checks += [pool.submit(tidy.check, batch) for batch in tidy.batches(sources)]
        for check in as_completed(checks):
            if warnings := check.result():
                print(warnings, file=sys.stderr, flush=True)
                failed += 1
    print(f"lint: {failed} of {len(checks)} checks failed", file=sys.stderr)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
