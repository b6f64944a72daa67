"""Popular wheels that embed what TensorFlow exports: repaired, alone and on each side of it."""

import re
from pathlib import Path

import pytest
import tomli

from tests.support.cache import ROOT, cached, digest, download, uv
from tests.support.command import fix
from tests.support.host import host, original_file, original_name, slots_under
from tests.support.prose import assert_result_readable
from tests.support.tensorflow import package_folder, tensorflow
from tests.support.wheels import install
from tfrepair.symbols.components import classify

pytestmark = pytest.mark.corpus

CORPUS = tomli.loads((ROOT / "testdata/popular.toml").read_text())
IMPORT = "import tensorflow as tf"
# Each of these goes through a library that a wheel might have replaced.
USE_TENSORFLOW = """
assert tf.strings.regex_full_match("abc", "a.c")
assert tf.io.decode_png(tf.io.encode_png(tf.ones((2, 2, 1), tf.uint8))).numpy().sum() == 4
assert tf.function(lambda x: x + x)(tf.constant(2)) == 4
"""


@pytest.fixture(scope="module")
def env():
    return tensorflow(CORPUS["tensorflow"])


@pytest.fixture(scope="module")
def beside(env):
    def make(folder):
        python = env / "bin/python"
        uv("pip", "install", "--no-deps", "--python", python, "--target", folder, *CORPUS["beside"])

    return cached("envs", f"popular-{digest(CORPUS['beside'])}", make)


@pytest.fixture(scope="module")
def fresh(env):
    with host(env / "bin/python", "-I", prelude=CORPUS["prelude"]) as run:
        yield run


@pytest.fixture(scope="module")
def after_tensorflow(env):
    """One import of TensorFlow serves every wheel."""
    with host(env / "bin/python", "-I", prelude=f"{IMPORT}\n{CORPUS['prelude']}") as run:
        yield run


def stem(file):
    """A library's name without hashes and versions, which a repair may change."""
    return re.split(r"[-.]", original_file(file))[0]


def bound(trace, package):
    """The (library, symbol, provider) of each binding."""
    return {
        (stem(file), original_name(name), "TensorFlow" if in_tensorflow else stem(provider))
        for file, providers in trace.bindings.items()
        for provider, names in providers.items()
        for in_tensorflow in [Path(provider).is_relative_to(package)]
        for name in names
    }


@pytest.mark.parametrize("name", CORPUS["wheels"])
def test_repaired_wheel(name, env, beside, fresh, after_tensorflow, tmp_path):
    case, package = CORPUS["wheels"][name], package_folder(env).resolve()
    wheel, script = download(case["pin"]), case["script"]
    fixed, result = fix(wheel, env, tmp_path / "out")
    assert result["targets"][0]["copies"], "it embeds nothing of TensorFlow's"
    assert_result_readable(result)
    isolated = {
        (stem(change["library"]), symbol)
        for change in result["changes"]
        for symbol in (*change["hidden"], *change["protected"], *change["renamed"])
    }
    assert bool(isolated) == case.get("exposed", True)
    sites = [install(wheel, tmp_path / "before", env), install(fixed, tmp_path / "after", env)]
    before, after = ((site, slots_under(site)) for site in sites)

    def passes(run, installed, *steps):
        trace = run([installed[0], beside], list(enumerate(steps)), installed[1], timeout=600)
        assert (list(trace.steps.values()), trace.exit) == ([""] * len(steps), 0), trace.output
        return bound(trace, package)

    published, alone = passes(fresh, before, script), passes(fresh, after, script)
    # Which lazy calls are made varies from run to run, so only those in both are compared.
    read = {binding[:2] for binding in published}
    assert alone and {binding for binding in alone if binding[:2] in read} <= published

    # The manylinux policy leaves zlib to the system, so those calls were never the wheel's to keep.
    from_system = {binding[:2] for binding in published if binding[2] == "libz"}
    for found in (
        passes(after_tensorflow, after, script, USE_TENSORFLOW),
        passes(fresh, after, script, IMPORT, USE_TENSORFLOW, script),
    ):
        captured = {binding[:2] for binding in found if binding[2] == "TensorFlow"}
        assert not captured & isolated
        captured -= from_system
        assert not {c for c in captured if classify(c[1], frozenset()).value != "c++-runtime"}
