"""Small packages that collide in each known way, and environments to put them in.

Each has a module `NAME._ext` with one function, `answer()`, which gives 42 while all is well.
"""

import csv
import hashlib
import subprocess
import sys
import sysconfig
import venv
from dataclasses import dataclass

import tfrepair
from tests.support.cache import cached, digest, download, run
from tests.support.schema import valid
from tests.support.wheels import make_wheel, record_line, unpack

INCLUDE = f"-I{sysconfig.get_path('include')}"
_MODULE = """
#include <Python.h>
static PyObject* call(PyObject*, PyObject*) { return PyLong_FromLong(ANSWER); }
static PyMethodDef methods[] = {{"answer", call, METH_NOARGS}, {}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "_ext", nullptr, -1, methods};
PyMODINIT_FUNC PyInit__ext() { return PyModule_Create(&module); }
"""
IMPORTS = "from ._ext import answer\n"
GLOBALLY = f"""import ctypes, os
ctypes.CDLL(os.path.join(os.path.dirname(__file__), "_ext.so"), ctypes.RTLD_GLOBAL)
{IMPORTS}"""


def native(text, *flags):
    """A library that is built once."""

    def make(folder):
        (folder / "x.cc").write_text(text)
        command = ("g++", "-std=c++17", "-O1", "-fPIC", "-shared", "-w", folder / "x.cc")
        run(*command, *flags, "-o", folder / "x.so")

    return cached("doctor", digest(text, flags), make) / "x.so"


def extension(text, answer, *flags):
    return native(text + _MODULE.replace("ANSWER", answer), INCLUDE, *flags)


def package(folder, name, module, files=None, source=IMPORTS, **options):
    own = {f"{name}/__init__.py": source, f"{name}/_ext.so": module}
    return make_wheel(folder, {**own, **(files or {})}, name=name, **options)


def codec(release, *flags):
    """A module that embeds and exports one release of a C++ library."""
    text = f"namespace codec {{ long table[{release}]; int Release() {{ return {release}; }} }}"
    return extension(text, f"codec::Release() + codec::table[0] + {42 - release}", *flags)


def captured(folder):
    return package(folder, "one", codec(1), source=GLOBALLY), package(folder, "two", codec(2))


def solver(release, *flags):
    text = f'extern "C" int solve{release}() {{ return 42; }}'
    return native(text, "-Wl,-soname,libsolver.so.1", *flags)


def calling(function, library, rpath="$ORIGIN"):
    text = f'extern "C" int {function}();'
    return extension(text, f"{function}()", library, f"-Wl,-rpath,{rpath}")


def soname(folder):
    def bundling(name, release):
        files = {f"{name}/libsolver.so.1": solver(release)}
        return package(folder, name, calling(f"solve{release}", solver(release)), files)

    return bundling("one", 1), bundling("two", 2)


def limits(release):
    text = (
        f"namespace limits {{ inline int& Most() {{ static int most = {release}; return most; }} }}"
    )
    return extension(text, f"limits::Most() + {42 - release}")


def unique(folder):
    return package(folder, "one", limits(1)), package(folder, "two", limits(2))


def streaming(*flags):
    text = """#include <regex>
#include <sstream>
static int parse() try {
  std::ostringstream out; out << 4 << 2.0;
  return std::regex_match(out.str(), std::regex("[0-9]+")) ? std::stoi(out.str()) : 0;
} catch (...) { return -1; }
"""
    return extension(text, "parse()", *flags)


def runtime(folder):
    return package(folder, "one", streaming()), package(
        folder, "two", streaming("-static-libstdc++")
    )


def binding(options=""):
    wheel = download("pybind11==2.13.6")
    headers = cached("doctor", wheel.stem, lambda folder: unpack(wheel, folder))
    text = f"""#include <pybind11/pybind11.h>
struct Model {{ int size = 42; }};
PYBIND11_MODULE(_ext, m) {{
  pybind11::class_<Model>(m, "Model"{options});
  m.def("answer", [] {{ return Model().size; }});
}}"""
    return native(text, INCLUDE, f"-I{headers}/pybind11/include", "-fvisibility=hidden")


def pybind(folder):
    return package(folder, "one", binding()), package(folder, "two", binding())


KINDS = {
    "captured-symbols": captured,
    "soname-clash": soname,
    "merged-state": unique,
    "static-libstdcxx": runtime,
    "pybind11-type": pybind,
}


def script(*names):
    """Imports them in this order, and uses each as it comes and again at the end."""
    lines = [f"import {name}; assert {name}.answer() == 42" for name in names]
    return "\n".join(lines * 2)


@dataclass
class Env:
    folder: object

    @staticmethod
    def of(folder, *wheels):
        venv.create(folder, symlinks=True)
        env = Env(folder)
        for wheel in wheels:
            unpack(wheel, env.site)
        return env

    @property
    def python(self):
        return self.folder / "bin/python"

    @property
    def site(self):
        return self.folder / "lib/python{}.{}/site-packages".format(*sys.version_info)

    def passes(self, *names):
        command = [self.python, "-B", "-c", script(*names)]
        return subprocess.run(command, capture_output=True).returncode == 0

    def pad(self, name):
        """Make this package the dearer one to edit."""
        for library in (self.site / name).glob("*.so*"):
            with library.open("ab") as file:
                file.write(bytes(1 << 17))

    def doctor(self, **options):
        return valid(tfrepair.doctor(self.folder, jobs=1, **options))

    def snapshot(self):
        """Everything in site-packages: a file by its content and mode."""
        return {
            str(path.relative_to(self.site)): path.is_file()
            and (hashlib.sha256(path.read_bytes()).hexdigest(), path.stat().st_mode)
            for path in self.site.rglob("*")
            if "__pycache__" not in path.parts
        }

    def assert_true_records(self):
        listed = set()
        for record in self.site.glob("*.dist-info/RECORD"):
            for name, hashed, size in csv.reader(record.read_text().splitlines()):
                listed.add(name)
                line = record_line(name, (self.site / name).read_bytes())
                assert not hashed or line == f"{name},{hashed},{size}\n"
        assert listed == {name for name, content in self.snapshot().items() if content}


def found(document, key="packages"):
    """The (severity, code) pairs of a report."""
    return {(f["severity"], f["code"]) for each in document[key] for f in each["findings"]}


def advice(document, action):
    own = (item for package in document["packages"] for item in package["advice"])
    return [item["text"] for item in own if item["action"] == action]


def cured(env, *names):
    """The packages that `doctor --fix` edits. No error may remain. `names` make a --script."""
    (file := env.folder / "smoke.py").write_text(script(*names))
    document = env.doctor(fix=True, script=file if names else None)
    assert document["exit_code"] == 0
    return sorted(cure["name"] for cure in document["treatment"]["cures"])
