"""Tiny TensorFlow releases, an index of them for pip, and packages to put beside them."""

import os
from pathlib import Path

from tests.support.cache import cached, digest
from tests.support.mini import FRAMEWORK, OP, mini_tensorflow, simple_op
from tests.support.toolchain import Toolchain
from tests.support.wheels import make_wheel, record_line, unpack, write_zip

TAG = "py3-none-manylinux_2_28_x86_64"
# Each release, and the functions that it exports.
RELEASES = {
    "2.16.2": "Always Old",
    "2.17.0": "Always Middle",
    "2.17.1": "Always Middle",
    "2.18.1": "Always Middle",
    "2.19.0": "Always New",
    "2.20.0rc0": "Always New",
}
EMBEDS_PROTOBUF = """
namespace google::protobuf::internal { long allocations; int NextId() { return ++allocations; } }
extern "C" int next() { return google::protobuf::internal::NextId(); }
"""


def library(text, *link, name="_op.so"):
    """A library that is built once."""
    mini = str(mini_tensorflow().site)
    folder = cached(
        "features", digest(text, link, name, mini), lambda f: simple_op(f / name, text, *link)
    )
    return folder / name


def framework(functions):
    text = "".join(f"int {name}() {{ return 1; }}" for name in functions.split())
    text = f'namespace tensorflow {{ {text} }}\nextern "C" int TF_Version() {{ return 2; }}'
    return library(text, f"-Wl,-soname,{FRAMEWORK}", name=FRAMEWORK)


def release_wheel(folder, version, name="tensorflow_cpu", files=None, tag=TAG, requires=()):
    """`files` stands in for the library of RELEASES."""
    info = f"{name}-{version}.dist-info"
    if files is None:
        files = {f"tensorflow/{FRAMEWORK}": framework(RELEASES[version])}
    needs = "".join(f"Requires-Dist: {requirement}\n" for requirement in requires)
    members = {
        **files,
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}",
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {tag}\n",
    }
    members = {m: d.read_bytes() if isinstance(d, Path) else d.encode() for m, d in members.items()}
    record = "".join(record_line(member, data) for member, data in members.items())
    members[f"{info}/RECORD"] = f"{record}{info}/RECORD,,\n".encode()
    return write_zip(folder / f"{name}-{version}-{tag}.whl", members)


def release_site(folder, version):
    return unpack(release_wheel(folder, version), folder / version / "site-packages")


def pip_settings(folder):
    """Variables that show pip the wheels in `folder` and nothing else, with an empty cache."""
    return {
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_NO_INDEX": "1",
        "PIP_FIND_LINKS": str(folder),
        "TFREPAIR_CACHE_DIR": str(folder.with_name("cache")),
        "TFREPAIR_SEARCH": "1",
    }


def index(folder):
    for version in RELEASES:
        release_wheel(folder / "index", version)
    return pip_settings(folder / "index")


def caller(folder, function, *requires, **options):
    """A wheel with nothing wrong but, perhaps, that it calls this function of TensorFlow's."""
    declared = f"namespace tensorflow {{ int {function}(); }}"
    if function.startswith("TF_"):
        declared = f'extern "C" int {function}();'
    op = library(
        f'{declared}\nextern "C" int call() {{ return {function}(); }}',
        framework("Always Old Middle New Never"),
        "-Wl,-rpath,$ORIGIN/../../tensorflow",
    )
    return make_wheel(folder, {OP: op}, requires=requires, **options)


def colliding(folder, member="demo/_native.so", **options):
    """A wheel that embeds a piece of the miniature's protobuf and does not use TensorFlow."""
    return make_wheel(folder, {member: library(EMBEDS_PROTOBUF)}, **options)


def system_library(folder):
    """A library that no user has, in a folder of its own."""
    source = folder / "extra.cc"
    folder.mkdir()
    source.write_text('extern "C" int extra() { return 42; }')
    tools = Toolchain()
    return tools.link(folder / "libextra.so.1", tools.compile(source), "-Wl,-soname,libextra.so.1")
