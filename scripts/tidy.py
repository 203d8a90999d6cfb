"""Runs clang-tidy on C++ and CUDA files.

Much of its time goes to system headers. So files that are compiled alike are checked as one text, and only if
that fails are they checked apart, which gives the true places. A clash of private names costs time, but is no error.
"""

import functools
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / "build"
CLANG_TIDY = ["clang-tidy-22", "--quiet", "--extra-arg=-Wno-unknown-warning-option"]
CLANG_TIDY += [f"--extra-arg={word}" for word in ["-Xclang", "-analyzer-config", "-Xclang", "mode=shallow"]]


@functools.cache
def commands_by_file() -> dict[Path, dict[str, str]]:
    """The entries of compile_commands.json, with one for each file that a unity build includes."""
    commands = {}
    for entry in json.loads((BUILD / "compile_commands.json").read_text()):
        compiled = BUILD / entry["file"]
        is_unity = re.search(r"-unity\d+$", compiled.stem)
        for name in re.findall(r"#include<(.+)>", compiled.read_text()) if is_unity else [compiled]:
            path = (BUILD / name).resolve()
            words = [str(path) if word == entry["file"] else word for word in shlex.split(entry["command"])]
            commands[path] = {**entry, "file": str(path), "command": shlex.join(words)}
    return commands


def batches(files: list[Path]) -> list[list[Path]]:
    targets = {path: os.path.dirname(entry["output"]) for path, entry in commands_by_file().items()}
    if shutil.which("nvcc") is None:
        print("lint: there is no nvcc, so the files that need CUDA are left out", file=sys.stderr)
        files = [path for path in files if path in targets]
    groups: dict[tuple[object, ...], list[Path]] = defaultdict(list)
    for path in files:
        # Highway's files include themselves.
        if path not in targets or "HWY_TARGET_INCLUDE" in path.read_text():
            groups[(path,)].append(path)
        else:
            groups[targets[path], path.suffix, path.parent if "src" in path.relative_to(ROOT).parts else ""].append(
                path
            )
    return sorted(groups.values(), key=len, reverse=True)


def cuda_flags(scratch: Path) -> list[str]:
    """The build's own command is nvcc's, which clang cannot read."""
    toolkit = Path(shutil.which("nvcc") or "").resolve().parent.parent
    # Clang's CUDA wrapper includes a header that CUDA 13 dropped.
    (scratch / "texture_fetch_functions.h").touch()
    folders = ["include", "src", "tests", "tools", "subprojects/ptxsim/include", "build/src", "build/tests"]
    flags = ["-xcuda", f"--cuda-path={toolkit}", "--cuda-host-only", "--cuda-gpu-arch=sm_80", "-std=c++20"]
    flags += ["-Wno-unknown-cuda-version", f"-isystem{toolkit}/include/cccl", f"-isystem{scratch}"]
    return flags + [f"-I{ROOT / folder}" for folder in folders]


def check_as_one(files: list[Path]) -> str:
    first = files[0]
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        command = [*CLANG_TIDY, str(first)]
        if len(files) > 1:
            # The joined text takes the first file's place, and so its flags and its settings.
            joined, overlay = scratch / "joined", scratch / "overlay.json"
            joined.write_text("\n".join(path.read_text() for path in files))
            roots = [{"name": str(first), "type": "file", "external-contents": str(joined)}]
            overlay.write_text(json.dumps({"version": 0, "use-external-names": False, "roots": roots}))
            command.append(f"--vfsoverlay={overlay}")
        (scratch / "compile_commands.json").write_text(json.dumps(list(commands_by_file().values())))
        command += ["--", *cuda_flags(scratch)] if first.suffix == ".cu" else ["-p", str(scratch)]
        environment = {**os.environ, "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}  # A third of the time is page faults.
        result = subprocess.run(command, capture_output=True, text=True, env=environment, check=False)
    return "" if result.returncode == 0 else result.stdout + result.stderr


def check(files: list[Path]) -> str:
    """Returns the warnings, or nothing."""
    warnings = check_as_one(files)
    if not warnings or len(files) == 1:
        return warnings
    apart = check(files[: len(files) // 2]) + check(files[len(files) // 2 :])
    if not apart:
        print(f"lint: slower than it need be, as files clash when joined: {warnings.splitlines()[0]}", file=sys.stderr)
    return apart
