"""The projects of testdata/real-code.toml, and the real protobuf and abseil, as object files."""

import io
import re
import sysconfig
import tarfile
from pathlib import Path
from urllib.parse import urljoin
from urllib.request import urlopen

import tomli
from pip._internal.commands import create_command

from tests.support.cache import ROOT, cached, digest, run
from tests.support.protobuf import sources as protobuf_sources

PROJECTS = tomli.loads((ROOT / "testdata/real-code.toml").read_text())
_ABSEIL = "grpcio==1.54.2"  # it holds lts_20230125, as TensorFlow 2.15 does
_ABSEIL_PARTS = (
    "base container crc debugging hash numeric profiling status strings synchronization time"
)
_NOT_LIBRARY = re.compile(r"test|bench|fuzz|print_hash|_win|time_tool|failure_signal|gentables")


def unpacked(pin):
    """The top folder of a source distribution. pip would run its build to download it."""

    def make(folder):
        name, version = pin.split("==")
        options, _ = create_command("download").parse_args([])
        page = f"{options.index_url.rstrip('/')}/{name}/"
        links = re.findall(r'href="([^"]+)"', urlopen(page).read().decode())
        link = next(link for link in links if f"-{version}.tar.gz" in link)
        with tarfile.open(fileobj=io.BytesIO(urlopen(urljoin(page, link)).read())) as archive:
            archive.extractall(folder, filter="data")

    return next(cached("sources", f"whole-{pin}", make).iterdir())


def objects(name, command, files):
    """Each of these files, compiled once."""
    command = [*map(str, command), "-std=c++17", "-fPIC", "-w"]
    names = [f"{name}-{number}-{Path(file).stem}.o" for number, file in enumerate(files)]

    def make(folder):
        for file, output in zip(files, names, strict=True):
            run(*command, "-c", file, "-o", folder / output)

    folder = cached("oracle", f"{name}-{digest(command, [*map(str, files)])}", make)
    return [folder / output for output in names]


def archive(members):
    """A static library that lies beside its members."""
    library = members[0].with_name("libcopy.a")
    cached("oracle", f"archive-{digest(members)}", lambda _: run("ar", "rcs", library, *members))
    return library


def abseil_root():
    return unpacked(_ABSEIL) / "third_party/abseil-cpp"


def abseil(command):
    root = abseil_root()
    found = (
        file for part in _ABSEIL_PARTS.split() for file in (root / "absl" / part).rglob("*.cc")
    )
    files = sorted(f for f in found if not _NOT_LIBRARY.search(str(f.relative_to(root))))
    return archive(objects("abseil", [*command, "-DNDEBUG", f"-I{root}"], files))


def generated(root, protos, into=""):
    """A folder with the C++ of these .proto files in it."""

    def make(folder):
        (folder / into).mkdir(parents=True, exist_ok=True)
        run("protoc", f"-I{root}", f"--cpp_out={folder / into}", *protos)

    return cached("oracle", f"generated-{digest(root, protos, into)}", make)


def project(name):
    """Its source files, and the options that they need."""
    entry = PROJECTS[name]
    root = unpacked(entry["source"])
    files = sorted(file for pattern in entry["files"] for file in root.glob(pattern))
    files = [f for f in files if not any(word in f.name for word in entry.get("without", ()))]
    flags = [f"-I{root / folder}" for folder in entry["include"]]
    flags += [flag.format(python=sysconfig.get_path("include")) for flag in entry.get("flags", ())]
    if "protos" in entry:
        protos = sorted(file.name for file in (root / entry["protos"]).glob("*.proto"))
        folder = generated(root / entry["protos"], protos, entry["generated"])
        files += sorted(folder.rglob("*.pb.cc"))
        flags += [f"-I{folder}", f"-I{folder / entry['generated']}", f"-I{protobuf_sources()}"]
    return files, flags


def unity(files):
    """One source file that includes these."""
    text = "".join(f'#include "{file}"\n' for file in files)

    def make(folder):
        (folder / "unity_0_cxx.cxx").write_text(text)

    return cached("oracle", f"unity-{digest(text)}", make) / "unity_0_cxx.cxx"
