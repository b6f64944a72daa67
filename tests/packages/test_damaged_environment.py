"""One damaged package does not keep `doctor` from the others, and its text stays text."""

import shlex
import shutil

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.support import packages as p
from tests.support.mini import FRAMEWORK, mini_tensorflow, simple_op
from tests.support.packages import Env, advice, found
from tests.support.wheels import make_wheel, unpack


def with_tensorflow(folder):
    env, mini = Env.of(folder / "env", *p.soname(folder)), mini_tensorflow()
    shutil.copytree(mini.site, env.site, dirs_exist_ok=True)
    text = "namespace tensorflow { void Gone(); } void Use() { Gone(); }"
    op = simple_op(folder / "_op.so", text, *mini.link_flags)
    requires = ["tensorflow===1`id`"]
    unpack(make_wheel(folder, {"demo/_op.so": op}, requires=requires), env.site)
    return env


@pytest.mark.parametrize(
    ("file", "name"),
    [("demo-1.0.dist-info/RECORD", "demo"), (f"tensorflow/{FRAMEWORK}", "tensorflow-cpu")],
)
@pytest.mark.parametrize("kept", [10, 3000])
def test_the_damaged_package_is_reported_with_the_rest(file, name, kept, tmp_path):
    env = with_tensorflow(tmp_path)
    (env.site / file).write_bytes((env.site / file).read_bytes()[:kept] + bytes(64))
    document = env.doctor()
    assert [each["name"] for each in document["packages"] if each["error"]] == [name]
    assert ("error", "soname-clash") in found(document) and document["exit_code"] == 2


def test_a_requirement_is_quoted_for_the_shell(tmp_path):
    (text,) = advice(with_tensorflow(tmp_path).doctor(), "pin")
    assert text.startswith(shlex.join(["pip", "install", "tensorflow-cpu===1`id`"]))


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    folder = tmp_path_factory.mktemp("damage")
    return Env.of(folder / "env", *p.soname(folder), p.package(folder, "three", p.limits(1)))


FILES = ("three-1.0.dist-info/RECORD", "three-1.0.dist-info/METADATA", "three/_ext.so")


@settings(
    max_examples=60,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
@given(
    st.sampled_from(FILES),
    st.lists(
        st.tuples(st.integers(0, 1500), st.binary(min_size=1, max_size=4)), min_size=1, max_size=4
    ),
)
def test_any_damage_to_one_package_leaves_the_others_examined(pair, name, changes):
    content = bytearray(original := (file := pair.site / name).read_bytes())
    for place, new in changes:
        content[place % len(content) : place % len(content) + len(new)] = new
    file.write_bytes(content)
    try:
        assert ("error", "soname-clash") in found(pair.doctor())
    finally:
        file.write_bytes(original)
