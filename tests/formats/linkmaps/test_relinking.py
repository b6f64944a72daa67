"""A stripped library is relinked by its linker map, and runs."""

import pytest

from tests.formats.linkmaps.build import LINKERS, MANGLED
from tests.support.cache import run
from tests.support.command import fix
from tests.support.mini import CHECKS, OP, embedding_op, mini_tensorflow, right
from tests.support.toolchain import Toolchain


@pytest.mark.parametrize("linker", LINKERS)
@pytest.mark.parametrize("names", [MANGLED, "-Wl,--demangle"])
def test_a_stripped_library_is_relinked_by_its_map(tmp_path, linker, names):
    mini, link_map = mini_tensorflow(), tmp_path / "op.map"
    link = [f"-Wl,-Map={link_map}", names]
    op = embedding_op(tmp_path / "op.so", Toolchain(linker=linker), "version-script", link=link)
    run("strip", op)
    wheel = mini.wheel(tmp_path / "in", {OP: op})
    fixed, _ = fix(wheel, mini.site, tmp_path / "out", "--debug-file", link_map)
    assert mini.run("local", mini.install(fixed, tmp_path / "site") / OP, *CHECKS) == right(*CHECKS)
