"""What PyTorch's profile adds, on a few libraries that have only its names."""

import dataclasses
import re

import pytest

import tfrepair
from tests.support.cache import ROOT
from tests.support.command import codes, findings
from tests.support.engine import core, engine
from tests.support.fakes import library
from tests.support.wheels import make_wheel, unpack
from tfrepair.facts.profiles import Profile

NEW, OLD = (f"namespace c10 {{ int {name}() {{ return 1; }} }}" for name in ("New", "Old"))
DEFINES = "namespace torch { struct Library { void _def(); }; }"
OPENMP = 'extern "C" int omp_get_max_threads() { return 1; }'


def c10(text=NEW):
    return core(f"{text} {DEFINES} void torch::Library::_def() {{}}", name="libc10.so")


@pytest.fixture(autouse=True)
def torch(tmp_path, monkeypatch):
    openmp = core(OPENMP, name="libgomp.so.1")
    files = (c10(), openmp, core("", openmp, name="libtorch_global_deps.so"))
    monkeypatch.syspath_prepend(unpack(engine(tmp_path, *files, name="torch"), tmp_path / "site"))


def calling(function, *link, op=False):
    text = f"namespace c10 {{ int {function}(); }} int Entry() {{ return c10::{function}(); }}"
    text += f"{DEFINES} void Define() {{ torch::Library()._def(); }}" * op
    return library(text, "-Wl,--no-as-needed", c10(NEW + OLD), *link)


def check(folder, files, requires=("torch",)):
    wheel = make_wheel(folder, files, requires=requires)
    return tfrepair.check(wheel, jobs=1, search=False)["wheels"][0]


def mismatches(result):
    return [(f["severity"], f["evidence"][0]) for f in findings(result) if "mism" in f["code"]]


def test_it_is_a_host_though_the_wheel_does_not_require_it(tmp_path):
    result = check(tmp_path, {"demo/_C.so": calling("New")}, requires=())
    assert result["targets"][0]["host"] == "PyTorch"
    assert result["findings"][0]["at_source"] == "declare Requires-Dist: torch>=1.0,<1.1"


@pytest.mark.parametrize("op", [False, True])
def test_a_wheel_that_does_not_require_it_keeps_its_own_unless_it_defines_ops(op, tmp_path):
    files = {"demo/_C.so": calling("New", op=op), "demo/libc10.so": c10()}
    assert (("error", "grafted-host") in codes(check(tmp_path, files, requires=()))) == op


@pytest.mark.parametrize(("op", "severity"), [(True, "error"), (False, "warning")])
def test_a_library_for_cuda_is_an_error_if_the_ops_need_it(op, severity, tmp_path):
    gpu = library(
        f"{DEFINES} void Gpu() {{ {'torch::Library()._def();' * op} }}",
        *("-Wl,--no-as-needed", c10(), core("", name="libc10_cuda.so")),
    )
    result = check(tmp_path, {"demo/_C.so": calling("New"), "demo/_gpu.so": gpu})
    assert [found[0] for found in mismatches(result)] == [severity]
    assert "built for PyTorch with CUDA" in str(findings(result))


@pytest.mark.parametrize(("requires", "severity"), [("torch", "info"), ("torch>=2", "error")])
def test_a_build_for_another_release_is_harmless_beside_one_that_fits(requires, severity, tmp_path):
    files = {"demo/new/libop.so": calling("New"), "demo/old/libop.so": calling("Old")}
    wheel = make_wheel(tmp_path, files, requires=[requires])
    (result,) = tfrepair.check(wheel, jobs=1, beside=tmp_path / "site")["wheels"]
    assert [found[0] for found in mismatches(result)] == [severity]


def test_another_library_that_fits_is_no_excuse(tmp_path):
    other = library("namespace c10 { int New(); } int Other() { return c10::New(); }", c10())
    result = check(tmp_path, {"demo/a/_C.so": other, "demo/b/_C.so": calling("Old")})
    assert mismatches(result) == [("error", "cause: it was built for another release of PyTorch")]


def test_a_bundled_openmp_goes_on_giving_way_to_the_hosts(tmp_path):
    own = core(OPENMP, name="libgomp-0123abcd.so.1")
    text = 'extern "C" int omp_get_max_threads(); int threads = omp_get_max_threads();'
    op = library(text, "-Wl,--no-as-needed,-rpath,$ORIGIN/../demo.libs", c10(), own)
    result = check(tmp_path, {"demo/_C.so": op, f"demo.libs/{own.name}": own})
    assert ("error", "exposed-copy") not in codes(result)


def test_the_manual_explains_every_field():
    explained = re.findall(r"`(\w+)`", (ROOT / "docs/contributing.md").read_text())
    assert {field.name for field in dataclasses.fields(Profile)} - {*explained} == {"is_known"}
