"""Repairing a fixture, with the checks that every repaired wheel must pass."""

from tests.formats.macho.build import install
from tests.formats.macho.tools import assert_apple_accepts, assert_sound
from tests.support.command import fix
from tests.support.wheels import members


def repaired(wheel, site, folder, *arguments, apple=False):
    """Where the repaired wheel is installed, beside TensorFlow, and its report."""
    output, result = fix(wheel, site, folder / "out", *arguments)
    installed = install(output, site, folder / "after")
    before, after = members(wheel), members(output)
    for name in after:
        if name.endswith((".so", ".dylib")) and after[name] != before[name]:
            assert_sound(installed / name)
            if apple:
                assert_apple_accepts(installed / name)
    return installed, result


def assert_settled(folder, site):
    """Fixing the output of `repaired` again changes nothing."""
    (first,) = (folder / "out").glob("*.whl")
    second, _ = fix(first, site, folder / "again")
    assert second.read_bytes() == first.read_bytes()
