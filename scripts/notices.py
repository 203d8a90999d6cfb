"""Prints the licences of the libraries that come with the given programs or libraries, in a wheel or a bundle."""

import argparse
import importlib.metadata
import re
import shutil
import subprocess
import sys
from pathlib import Path

#: Debian packages whose headers are compiled in.
HEADERS = ["libcli11-dev", "libfast-float-dev", "libnanoflann-dev", "libxxhash-dev", "nlohmann-json3-dev"]
#: glibc is never shipped.
NOT_SHIPPED = re.compile(r"lib(c|m|dl|pthread|rt)\.so|libfeatcache")


def output_of(*command: str) -> str:
    if shutil.which(command[0]) is None:
        return ""
    return subprocess.run(command, capture_output=True, text=True, check=False).stdout


def debian_licences(package: str) -> list[Path]:
    return list(Path("/usr/share/doc").glob(f"{package}/copyright"))


def library_licences(library: Path) -> list[Path]:
    library = library.resolve()
    # dpkg knows a file by only one of /lib and /usr/lib.
    owner = output_of("dpkg-query", "--search", f"*/{library.parent.name}/{library.name}").partition(":")[0]
    found = debian_licences(owner) if owner else []
    if library.name.startswith("libcudart"):
        # A toolkit from NVIDIA's installer, or one put together from their wheels. CUB is compiled in.
        for toolkit in library.parents[:4]:
            for pattern in ("EULA.txt", "dist-info/nvidia_cuda_runtime-*/licenses/*", "dist-info/*_cccl-*/licenses/*"):
                found += toolkit.glob(pattern)
    return found


def python_licences(package: str) -> list[Path]:
    # nanobind holds robin_map, whose licence stands only at the top of its headers.
    files = importlib.metadata.files(package) or []
    return [Path(file.locate()) for file in files if "licenses" in file.parts or file.name == "robin_map.h"]


def licence_text(file: Path) -> str:
    text = file.read_text(errors="replace")
    return text.partition("*/")[0] if file.suffix == ".h" else text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", nargs="+")
    parser.add_argument("--debian", action="append", default=[], help="a further package that is compiled in")
    parser.add_argument("--python", action="append", default=[], help="the same, from PyPI")
    arguments = parser.parse_args()

    listing = output_of("ldd", *arguments.programs)
    if lost := re.findall(r"^\t(.*) => not found", listing, re.MULTILINE):
        sys.exit(f"notices: ldd cannot find {', '.join(sorted(set(lost)))}, so licences would be missing")
    libraries = map(Path, re.findall(r"^\t.* => (.*) \(0x", listing, re.MULTILINE))
    licences = {path.name: library_licences(path) for path in set(libraries) if not NOT_SHIPPED.match(path.name)}
    licences |= {package: debian_licences(package) for package in HEADERS + arguments.debian}
    licences |= {package: python_licences(package) for package in arguments.python}

    users: dict[str, list[str]] = {}
    for name, files in sorted(licences.items()):
        if not files:
            print(f"notices: found no licence for {name}; add it before you pass this build on", file=sys.stderr)
        for text in dict.fromkeys(map(licence_text, files)):
            users.setdefault(text, []).append(name)
    # Debian's files only refer to the common licences.
    for name in sorted(set(re.findall(r"/usr/share/common-licenses/([\w.-]*\w)", "".join(users)))):
        if (file := Path("/usr/share/common-licenses", name)).exists():
            users.setdefault(file.read_text(), []).append(str(file))

    print("The licences of the libraries that this build of featcache contains or loads.")
    for text, names in users.items():
        print(f"\n==== {', '.join(names)} ====\n\n{text}")


if __name__ == "__main__":
    main()
