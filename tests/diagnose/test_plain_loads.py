"""An error needs a load that importing the package plainly makes."""

import pytest

from tests.support import packages as p
from tests.support.packages import Env, found, package

OPEN = "ctypes.CDLL(__path__[0] + '/_ext.so', ctypes.RTLD_GLOBAL)"
SOURCES = {
    OPEN: "error",
    f"def load(): {OPEN}\nload()": "error",
    f"if sys.platform == 'linux': {OPEN}": "error",
    f"def load(): {OPEN}": "warning",
    f"if os.path.exists('/nowhere'): {OPEN}": "warning",
    f"try: import os\nexcept ImportError: {OPEN}": "warning",
}


@pytest.mark.parametrize("source", SOURCES)
def test_a_load_that_merely_could_happen_is_not_repaired(source, tmp_path):
    one = package(
        tmp_path, "one", p.codec(1), source=f"import ctypes, os, sys\n{source}\n{p.IMPORTS}"
    )
    env = Env.of(tmp_path / "env", one, package(tmp_path, "two", p.codec(2)))
    is_error = SOURCES[source] == "error"
    assert env.passes("one", "two") != is_error
    treatment = env.doctor(fix=True)["treatment"]
    assert found(treatment, "found") == {(SOURCES[source], "captured-symbols")}
    assert bool(treatment["cures"]) == is_error and env.passes("one", "two")
