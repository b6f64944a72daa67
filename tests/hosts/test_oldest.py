"""`fix` examines the oldest release that a wheel admits and fits, as well as the newest."""

import pytest

import tfrepair
from tests.support.command import codes
from tests.support.fakes import caller, index, library, pip_settings, release_wheel
from tests.support.mini import OP, mini_tensorflow, mini_with, right
from tests.support.wheels import make_wheel

pytestmark = pytest.mark.slow


def fix(wheel, folder, monkeypatch, settings, **options):
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    return tfrepair.fix(wheel, wheel_dir=folder / "out", jobs=1, **options)["wheels"][0]


@pytest.mark.parametrize(
    ("function", "options", "versions", "pin"),
    [
        ("Always", {}, ["2.18.1", "2.16.2"], None),
        ("Middle", {}, ["2.18.1", "2.17.0"], "declare Requires-Dist: tensorflow-cpu>=2.17,<2.19"),
        (
            "Always",
            {"search": False},
            ["2.18.1"],
            "declare Requires-Dist: tensorflow-cpu>=2.18,<2.19",
        ),
    ],
)
def test_which_are_examined(function, options, versions, pin, tmp_path, monkeypatch):
    wheel = caller(tmp_path, function, "tensorflow-cpu>=2.16,<2.19")
    result = fix(wheel, tmp_path, monkeypatch, index(tmp_path), **options)
    assert [target["version"] for target in result["targets"]] == versions and result["output"]
    assert [finding["at_source"] for finding in result["findings"]] == [pin] * bool(pin)


def test_a_fault_that_only_the_oldest_shows_is_repaired(tmp_path, monkeypatch):
    """The old release exports a library that the op embeds, and the new one has dropped it."""
    old = mini_with(tmp_path / "old", 'extern "C" int codec() { return 0; }', mode="global")
    new = mini_tensorflow()
    for version, mini in (("2.98.0", old), ("2.99.0", new)):
        files = {str(f.relative_to(mini.site)): f for f in mini.package.rglob("*") if f.is_file()}
        release_wheel(tmp_path / "index", version, files=files)
    text = 'extern "C" __attribute__((noipa)) int codec() { return 1; }'
    text += 'CHECK(go) { return codec() && !IsRegistered(""); }'
    op = library(text, *new.link_flags)
    wheel = make_wheel(tmp_path, {OP: op}, requires=["tensorflow-cpu>=2.98"])
    assert old.run("global", op, "go")["go"] == "wrong"
    result = fix(wheel, tmp_path, monkeypatch, pip_settings(tmp_path / "index"))
    assert ("error", "exposed-copy") in codes(result)
    for number, mini in enumerate((old, new)):
        site = mini.install(result["output"], tmp_path / f"site{number}")
        assert mini.run("global", site / OP, "go") == right("go")
