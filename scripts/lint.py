"""Checks the format and lint of the given files, or of all. Any warning fails."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / "build"
FOLDERS = ["include", "src", "tools", "tests", "bench", "examples", "scripts", "subprojects/ptxsim"]
SHELL_SCRIPTS = [ROOT / "dev", ROOT / ".ci/run"]
CLANG_TIDY = ["clang-tidy-19", "--quiet", "--extra-arg=-Wno-unknown-warning-option"]

Command = list[str | Path]


def all_files() -> list[Path]:
    return SHELL_SCRIPTS + sorted(path for folder in FOLDERS for path in (ROOT / folder).rglob("*"))


def cuda_flags(nvcc: str) -> Command:
    """The build's own command is nvcc's, which clang cannot read."""
    toolkit = Path(nvcc).resolve().parent.parent
    # Clang's CUDA wrapper includes a header that CUDA 13 dropped.
    shim = BUILD / "lint-shim"
    shim.mkdir(exist_ok=True)
    (shim / "texture_fetch_functions.h").touch()
    folders = [ROOT / name for name in ["include", "src", "tests", "tools", "bench", "subprojects/ptxsim/include"]]
    return [
        *["-x", "cuda", f"--cuda-path={toolkit}", "--cuda-host-only", "--cuda-gpu-arch=sm_80", "-std=c++20"],
        *["-Wno-unknown-cuda-version", "-isystem", toolkit / "include/cccl", "-isystem", shim],
        *[f"-I{folder}" for folder in [*folders, BUILD / "src", BUILD / "tests"]],
    ]


def tidy_commands(files: list[Path]) -> list[Command]:
    sources = [path for path in files if path.suffix in (".cpp", ".cu")]
    nvcc = shutil.which("nvcc")
    if nvcc is None:
        print("lint: there is no nvcc, so the files that need CUDA are left out", file=sys.stderr)
        built = (BUILD / "compile_commands.json").read_text()
        sources = [path for path in sources if f'/{path.relative_to(ROOT)}"' in built]
    flags = cuda_flags(nvcc) if nvcc else []
    return [
        [*CLANG_TIDY, path, "--", *flags] if path.suffix == ".cu" else [*CLANG_TIDY, "-p", BUILD, path]
        for path in sources
    ]


def commands(files: list[Path]) -> list[Command]:
    native = [path for path in files if path.suffix in (".h", ".hpp", ".cuh", ".cpp", ".cu")]
    python = [path for path in files if path.suffix == ".py"]
    shell = [path for path in files if path.suffix == ".sh" or path in SHELL_SCRIPTS]
    tools: list[tuple[Command, list[Path]]] = [
        (["clang-format-19", "--dry-run", "--Werror"], native),
        (["ruff", "check", "--quiet"], python),
        (["ruff", "format", "--check", "--quiet"], python),
        (["mypy"], [path for path in python if not path.is_relative_to(ROOT / "tests")]),
        (["shellcheck", "--external-sources"], shell),
    ]
    return [[*tool, *paths] for tool, paths in tools if paths] + tidy_commands(files)


def passes(command: Command) -> bool:
    result = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False)
    if result.returncode != 0:
        print(result.stdout, file=sys.stderr, flush=True)
    return result.returncode == 0


def main() -> int:
    files = [Path(name).resolve() for name in sys.argv[1:]] or all_files()
    for path in files:
        if not path.exists():
            sys.exit(f"lint: there is no {path}")
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(passes, commands(files)))
    print(f"lint: {results.count(False)} of {len(results)} checks failed", file=sys.stderr)
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
