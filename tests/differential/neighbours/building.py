"""From a design to a wheel. Every object and library is built once, and kept in the cache."""

from functools import cache

from tests.support.cache import ROOT, cached, digest
from tests.support.mini import FRAMEWORK, compile_mini
from tests.support.toolchain import Toolchain
from tests.support.wheels import make_wheel

SOURCES = ROOT / "testdata/neighbours"
LOOKED_UP = {"codec": "deflateRelease", "protobuf": "_ZN6google8protobuf8internal4ZeroEv"}
_PACKAGE = """import ctypes, glob, os
here = os.path.dirname(__file__)
copy_file = {copy_file}
{preload}
libraries = {{role: ctypes.CDLL(f"{{here}}/_{{role}}.so") for role in {roots}}}
"""
_PRELOADS = {
    "": "",
    "python": "ctypes.CDLL(copy_file, mode=ctypes.RTLD_GLOBAL)",
    "native": 'assert ctypes.CDLL(f"{here}/_preloader.so").preload(copy_file.encode())',
}
# The file that names the function does not mention ctypes. A header stands for cffi's `cdef`.
_LOOKUPS = {
    "attribute": "from . import copy\ndef call(): return copy.{name}()\n",
    "string": "from . import copy\ndef call(): return getattr(copy, '{name}')()\n",
    "header": "from . import copy, here\n"
    "def call(): return copy[open(here + '/api.h').read()[4:].partition('(')[0]]()\n",
}


@cache
def _object(file, *macros):
    path = SOURCES / file if (SOURCES / file).exists() else file
    # A call within one file goes through the loader too, as it does between files.
    return compile_mini(Toolchain(flags=("-O1",)), path, *(f"-D{macro}" for macro in macros))


@cache
def _library(linker, *inputs):
    def make(folder):
        Toolchain(linker=linker).link(folder / "library.so", *inputs)

    return cached("neighbours", digest(linker, inputs), make) / "library.so"


@cache
def tensorflow(mode):
    """A site-packages with the miniature TensorFlow, which here embeds the codec too."""
    objects = [_object(file) for file in ("runtime.cc", "newer.cc", "messages.cc", "core.cc")]
    framework = _library("bfd", *objects, _object("codec.cc", "RELEASE=0"), f"-Wl,-h,{FRAMEWORK}")

    def make(site):
        (site / "tensorflow/python").mkdir(parents=True)
        (site / "tensorflow/__init__.py").touch()
        (site / "tensorflow" / FRAMEWORK).write_bytes(framework.read_bytes())
        if mode == "global":
            (site / "tensorflow/python/pywrap_dlopen_global_flags.py").touch()
        (info := site / "tensorflow_cpu-2.99.0.dist-info").mkdir()
        (info / "METADATA").write_text("Name: tensorflow-cpu\nVersion: 2.99.0\n")

    return cached("neighbours", f"tensorflow-{mode}-{digest(framework)}", make)


def _copy(design):
    """What a link line needs to define the copy."""
    if design.subject == "codec":
        objects = [_object("codec.cc", f"RELEASE={design.release}")]
    else:
        files = ["runtime.cc", *["newer.cc"] * (not design.older)]
        objects = [*map(_object, files + ["messages.cc"] * design.messages)]
    flags = {
        "versioned": [f"-Wl,--version-script,{SOURCES / 'versions.lds'}"],
        "symbolic-functions": ["-Wl,-Bsymbolic-functions"],
    }
    return (*objects, *flags.get(design.binding, ()))


def _soname(stem, *content):
    """As auditwheel names it: by its content, whichever wheel it goes into."""
    return f"lib{stem}-{digest(*content)[:8]}.so.1"


def _libraries(design):
    """The files by member, and the member that holds the copy."""
    name, files, provider = design.name, {}, ()
    home = f"{name}/_ext.so"
    if design.home != "static":
        identity = (design.release, design.older, design.messages, design.binding)
        soname = _soname(design.subject, identity)
        soname = soname if design.home == "hashed" else f"lib{design.subject}.so.1"
        home = f"{name}.libs/{soname}"
        provider = (_library("bfd", *_copy(design), f"-Wl,-h,{soname}"),)
        files[home] = provider[0]
    helper = ()
    for user in sorted(design.users, key=lambda user: user.role != "helper"):
        inputs = [_object("user.cc", f"ROLE={user.role}", *user.macros)]
        inputs += _copy(design) if user.source == "static" else ()
        needed = [*(helper if user.role == "ext" else ()), *provider * (user.source == "linked")]
        rpath = f"$ORIGIN/../{name}.libs"
        if "OP" in user.macros:
            needed.append(tensorflow("local") / "tensorflow" / FRAMEWORK)
            rpath += ":$ORIGIN/../tensorflow"
        inputs += ["-Wl,--no-as-needed", *needed, "-Wl,--as-needed"]
        member = f"{name}/_{user.role}.so"
        if user.role == "helper":
            soname = f"libhelper_{name}.so"
            if design.bundled_helper:
                soname = _soname("helper", user, provider[0].parent.name)
            member, inputs = f"{name}.libs/{soname}", [*inputs, f"-Wl,-h,{soname}"]
        files[member] = _library(design.linker, *inputs, f"-Wl,-rpath,{rpath}", *design.flags)
        helper = (files[member],) if user.role == "helper" else helper
    if design.preload == "native":
        files[f"{name}/_preloader.so"] = _library("bfd", _object("preloader.cc"))
    return files, home


def wheel(design, folder):
    files, home = _libraries(design)
    name, copy_file = design.name, "None"
    if design.preload or design.lookup:
        copy_file = f'here + "/../{home}"'
        if design.home == "hashed" and design.by_pattern:  # written before auditwheel named it
            copy_file = f'glob.glob(here + "/../{name}.libs/lib{design.subject}-*")[0]'
    roots = [user.role for user in design.users if user.role != "helper"]
    package = _PACKAGE.format(copy_file=copy_file, preload=_PRELOADS[design.preload], roots=roots)
    if design.lookup:
        function = LOOKED_UP[design.subject]
        package += "copy = ctypes.CDLL(copy_file)\nfrom . import api\n"
        files[f"{name}/api.py"] = _LOOKUPS[design.lookup].format(name=function)
        if design.lookup == "header":
            files[f"{name}/api.h"] = f"int {function}(void);\n"
    files[f"{name}/__init__.py"] = package
    requires = ["tensorflow==2.99.*"] * design.op
    return make_wheel(folder, files, name, f"py3-none-{design.platform}", requires)
