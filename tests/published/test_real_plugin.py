"""Failure D on real TensorFlow: `lib` and its symbolic link `lib64` are both on the path."""

from pathlib import Path

import pytest

from tests.support.command import codes, fix
from tests.support.mini import simple_op
from tests.support.ops import op_object
from tests.support.tensorflow import package_folder, run_script, tensorflow
from tests.support.toolchain import Toolchain
from tests.support.wheels import make_wheel, members, unpack

SCRIPT = """
import tensorflow as tf
from tensorflow.python.eager import context, execute
context.ensure_initialized()
assert execute.execute(b"PluginAnswer", 1, [], None, context.context())[0].numpy() == 42
"""


def install(wheel, prefix):
    unpack(wheel, prefix / "lib/site-packages")
    (prefix / "lib64").symlink_to("lib")
    (prefix / "third").symlink_to("lib")
    return [prefix / name / "site-packages" for name in ("lib", "lib64", "third")]


def calls(run):
    return [line for line in run.output.splitlines() if line.startswith("called ")]


@pytest.mark.slow
@pytest.mark.parametrize(
    "version", ["2.11.1", pytest.param("2.15.1", marks=pytest.mark.corpus), "2.21.0"]
)
def test_plugin_initialises_once(version, tmp_path):
    env, tools = tensorflow(version), Toolchain(linker="lld")
    # The plugin interface is a stable C ABI, so one build serves every release.
    code = op_object(tensorflow("2.15.1"), tools, "plugin.cc")
    # Linking needs only the name of the library that has the C API, and the real one is huge.
    name = next(
        package_folder(env).glob("libtensorflow_cc.so.2"), Path("_pywrap_tensorflow_internal.so")
    ).name
    provider = simple_op(tmp_path / "stub.so", "", f"-Wl,-soname,{name}")
    plugin = tools.link(tmp_path / "libdemo.so", code, "-Wl,--no-as-needed", provider)
    wheel = make_wheel(tmp_path, {"tensorflow-plugins/libdemo.so": plugin})
    once = ["called SE_InitPlugin", "called TF_InitKernel"]

    paths = install(wheel, tmp_path / "before")
    single, double = (run_script(env, SCRIPT, None, *found) for found in (paths[:1], paths[:2]))
    assert single.passed and calls(single) == once, single.output
    assert not double.passed and "platform is already registered with name" in double.output

    fixed, result = fix(wheel, env, tmp_path / "out")
    assert ("warning", "plugin-double-load") in codes(result)
    assert set(members(fixed)) - set(members(wheel)) == {"demo-1.0.dist-info/tfrepair.json"}
    paths = install(fixed, tmp_path / "after")
    for found in (paths, paths[:1]):
        run = run_script(env, SCRIPT, None, *found)
        assert run.passed and calls(run) == once, run.output
