"""A host that tfrepair has no profile for, and extensions of it."""

import subprocess
import sys

from tests.support.fakes import TAG, library, release_wheel
from tests.support.wheels import make_wheel, unpack

CORE = "libcore.so.1"
UNBUNDLED = "py3-none-linux_x86_64"
STATE = """
static int mode;
extern "C" void set_mode(int value) { mode = value; }
extern "C" int get_mode() { return mode; }
"""
READS_MODE = 'extern "C" int get_mode(); extern "C" int go() { return get_mode(); }'
_OPENS = """import ctypes, os
lib = ctypes.CDLL(os.path.join(os.path.dirname(__file__), "lib/{}"){})
"""
_OPEN_OP = "op = ctypes.CDLL('demo/_op.so')"
_ORDERS = (f"import engine; {_OPEN_OP}", f"{_OPEN_OP}; import engine")


def core(text=STATE, *link, name=CORE):
    return library(text, f"-Wl,-soname,{name},-rpath,$ORIGIN,--no-as-needed", *link, name=name)


def engine(folder, *libraries, version="1.0", globally=False, name="engine", **options):
    """Its wheel. Importing it opens the first library."""
    libraries = libraries or [core()]
    files = {f"{name}/lib/{file.name}": file for file in libraries}
    mode = ", ctypes.RTLD_GLOBAL" * globally
    files[f"{name}/__init__.py"] = _OPENS.format(libraries[0].name, mode)
    return release_wheel(folder, version, name, files, **options)


def extension(folder, text=READS_MODE, *link, requires=("engine",), tag=TAG, files=()):
    content = {"demo/_op.so": library(text, "-Wl,--no-as-needed", *link), **dict(files)}
    return make_wheel(folder, content, tag=tag, requires=requires)


def outcomes(site, *wheels, check="engine.lib.set_mode(7); assert op.go() == 7"):
    """Whether `check` passes with the host imported first, and with the extension opened first."""
    for wheel in wheels:
        unpack(wheel, site)
    commands = ([sys.executable, "-Bc", f"import ctypes; {order}; {check}"] for order in _ORDERS)
    return [subprocess.run(c, cwd=site, capture_output=True).returncode == 0 for c in commands]
