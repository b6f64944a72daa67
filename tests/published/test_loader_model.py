"""The model of the loader against the real one, on published packages."""

import random

import pytest
import tomli

from tests.support.cache import ROOT, cached, digest, environment
from tests.support.ld_debug import compare, installation_of
from tests.support.schema import report
from tfrepair.loader.loads import Loads

pytestmark = pytest.mark.corpus

LIST = tomli.loads((ROOT / "testdata/native-packages.toml").read_text())
PACKAGES = LIST["packages"]
PINS = {pin.partition("==")[0]: pin for pin in PACKAGES}
IN_CI = ("numpy", "pillow", "lxml", "highspy", "cryptography")
GLOBAL = ("tensorflow-cpu", "torch", "ray")  # each opens a library with RTLD_GLOBAL


def installed(*names):
    def make(folder):
        (folder / "pins.txt").write_text("\n".join([*PACKAGES, *LIST["requirements"]]))

    pins = cached("envs", f"pins-{digest(LIST)}", make) / "pins.txt"
    return environment(*(PINS[name] for name in names), f"-c{pins}", python=LIST["python"])


def imports(*names):
    return "\n".join(f"import {PACKAGES[PINS[name]]}" for name in names)


def pairs():
    """Each package behind a random other, and some behind each one that is global."""
    order = random.Random(1).sample(list(PINS), len(PINS))
    behind = [(first, order[n]) for start, first in enumerate(GLOBAL) for n in range(start, 30, 3)]
    return [*zip(order, [*order[1:], order[0]], strict=True), *behind]


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.sample] * (name in IN_CI)) for name in PINS]
)
def test_a_package_alone(name, tmp_path, record_property):
    installation = installation_of(env := installed(name))
    seen = compare(installation, imports(name), tmp_path)
    record_property("compared", (seen.bindings, seen.dependencies))
    assert (seen.exit, seen.differences) == (0, []) and seen.bindings

    (package,) = (p for p in installation.packages if p.key == name.lower())
    for load in (x for x in Loads(installation).globals if x.package is package and x.is_plain):
        assert seen.made_global.intersection(load.roots), load.place
    report("doctor", "--python", env)  # which exits with 0


@pytest.mark.sample
def test_a_few_together(tmp_path):
    installation = installation_of(installed(*IN_CI))
    for names in (IN_CI, IN_CI[::-1]):
        seen = compare(installation, imports(*names), tmp_path)
        assert (seen.exit, seen.differences) == (0, []) and seen.dependencies


@pytest.fixture(scope="module")
def everything():
    return installation_of(installed(*PINS))


@pytest.mark.parametrize(("first", "second"), pairs())
def test_a_pair(first, second, everything, tmp_path, record_property):
    """A pair that collides is compared as far as it gets."""
    seen = compare(everything, imports(first, second), tmp_path)
    record_property("compared", (seen.bindings, seen.dependencies))
    assert seen.differences == [] and seen.bindings
