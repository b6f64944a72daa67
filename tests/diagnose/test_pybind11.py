"""The types that pybind11 3 registers, each checked against what importing two modules does."""

import subprocess

import pytest

from tests.support import packages as p
from tests.support.cache import cached, download
from tests.support.wheels import unpack

CLASS = 'py::class_<lib::T>(m, "T"{});'
LOCAL = CLASS.format(", py::module_local()")
ENUM = 'py::native_enum<lib::E>(m, "E", "enum.Enum").value("a", lib::E::a).finalize();'
LTO = ("-O3", "-flto")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("body", "flags", "fails"),
    [
        (LOCAL, ("-O2",), False),
        (ENUM, ("-O2",), True),
        pytest.param(CLASS.format(""), LTO, True, marks=pytest.mark.corpus),
        pytest.param(LOCAL, LTO, False, marks=pytest.mark.corpus),
    ],
    ids=["module_local", "native_enum", "inlined", "inlined module_local"],
)
def test_doctor_agrees_with_the_imports(body, flags, fails, tmp_path):
    wheel = download("pybind11==3.1.0")
    headers = cached("doctor", wheel.stem, lambda folder: unpack(wheel, folder))
    text = f"""#include <pybind11/pybind11.h>
#include <pybind11/native_enum.h>
namespace py = pybind11;
namespace lib {{ struct T {{ int x; }}; enum class E {{ a }}; }}
PYBIND11_MODULE(_ext, m) {{ {body} }}"""
    include = f"-I{headers}/pybind11/include"
    module = p.native(text, p.INCLUDE, include, "-fvisibility=hidden", "-s", *flags)
    wheels = (p.package(tmp_path, n, module, source="from . import _ext") for n in ("one", "two"))
    env, command = p.Env.of(tmp_path / "env", *wheels), ["python", "-c", "import one, two"]
    assert subprocess.run([env.python, *command[1:]], capture_output=True).returncode == fails
    for document in (env.doctor(), env.doctor(command=command)):
        assert p.found(document) == ({("error", "pybind11-type")} if fails else set())
