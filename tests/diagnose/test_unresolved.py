"""Imports that nothing provides, and TensorFlow's own wheel."""

import shutil

import pytest

from tests.support.cache import download, run
from tests.support.command import assert_one_line_error, findings, fix, report, tfrepair
from tests.support.mini import FRAMEWORK, OP, mini_tensorflow, right, simple_op
from tests.support.tensorflow import run_script, tensorflow
from tests.support.wheels import install, members

CUDA = 'extern "C" int cudaMalloc(), __cudaRegisterFatBinary();\n'
CUDA += "int launch() { return cudaMalloc() + __cudaRegisterFatBinary(); }\n"
GPU_SUPPORT = "namespace stream_executor { namespace gpu { int Activate(); } }\n"
GPU_SUPPORT += "int activate() { return stream_executor::gpu::Activate(); }\n"
NEWER = "namespace tensorflow { int Newer(); }\nint newer() { return Newer(); }\n"


def examined(folder, text, *link, options=(), code=0, siblings=None):
    """The op, and its findings about imports as (severity, code): finding."""
    mini = mini_tensorflow()
    text = f'{text}CHECK(loads) {{ return !IsRegistered("Op"); }}\n'
    op = simple_op(folder / "_op.so", text, *mini.link_flags, *link)
    wheel = mini.wheel(folder, {OP: op, **(siblings or {})})
    document = report("check", wheel, "--tensorflow", mini.site, "--no-search", *options, code=code)
    found = findings(document["wheels"][0])
    return op, {(f["severity"], f["code"]): f for f in found if f["code"] != "missing-rpath"}


def outside(folder, name, text):
    """Flags that link a library which the wheel does not hold."""
    return simple_op(folder / name, text, f"-Wl,-soname,{name}"), f"-Wl,-rpath,{folder}"


def test_an_unlinked_cuda_runtime_is_named_and_linking_it_cures(tmp_path):
    op, found = examined(tmp_path, CUDA)
    assert "undefined symbol" in mini_tensorflow().run("global", op, "loads")["exit"]
    assert list(found) == [("warning", "unresolved-import")]
    (finding,) = found.values()
    assert "the CUDA runtime, which it does not link" in finding["message"]
    assert "-lcudart" in finding["at_source"] and "rebuild" not in finding["at_source"]

    stubs = (
        'extern "C" { int cudaMalloc() { return 0; } int __cudaRegisterFatBinary() { return 0; } }'
    )
    op, found = examined(tmp_path, CUDA, *outside(tmp_path, "libcudart.so.12", stubs))
    assert mini_tensorflow().run("local", op, "loads") == right("loads")
    assert not found


def test_gpu_support_is_told_from_another_release(tmp_path):
    _, found = examined(tmp_path, CUDA + GPU_SUPPORT, code=1)
    assert list(found) == [("error", "unresolved-import")]
    assert "a GPU build of TensorFlow" in found["error", "unresolved-import"]["at_source"]
    assert not examined(tmp_path, CUDA + GPU_SUPPORT, options=["--ignore=unresolved-import"])[1]
    assert not examined(tmp_path, GPU_SUPPORT, options=["--ignore=version-mismatch"])[1]

    _, found = examined(tmp_path, GPU_SUPPORT + NEWER, code=1)
    assert "needs tensorflow::Newer(), which" in found["error", "version-mismatch"]["message"]
    assert ("error", "unresolved-import") in found


@pytest.mark.parametrize("declared", ["int forgotten();", 'extern "C" int forgotten();'])
def test_a_forgotten_source_file_unless_a_sibling_has_it(declared, tmp_path):
    text = f"{declared}\nint call() {{ return forgotten(); }}\n"
    op, found = examined(tmp_path, text)
    assert "forgotten" in mini_tensorflow().run("global", op, "loads")["exit"]
    assert "needs forgotten" in found["warning", "unresolved-import"]["message"]
    helper = simple_op(tmp_path / "helper.so", f"{declared}\nint forgotten() {{ return 1; }}")
    assert not examined(tmp_path, text, siblings={"demo/helper.so": helper})[1]


def test_the_systems_own_names_need_no_link(tmp_path):
    text = """
    extern "C" { int getpid(), pthread_create(), dlopen(), shm_open(); float powf(float, float); }
    float f(float x) { return getpid() + pthread_create() + dlopen() + shm_open() + powf(x, x); }
    """
    op, found = examined(tmp_path, text, "-nostdlib")
    assert "U powf\n" in run("nm", "-D", op)  # with no version to say where it is from
    assert not found


@pytest.mark.parametrize("name", ["libcustom_ops.so", "librocksdb.so.8", "libnvme.so.1"])
def test_a_library_that_only_starts_like_a_gpus_may_provide_anything(name, tmp_path):
    link = outside(tmp_path, name, "namespace tensorflow { int Newer() { return 1; } }")
    op, found = examined(tmp_path, NEWER, *link)
    assert mini_tensorflow().run("local", op, "loads") == right("loads")
    assert f"{name} is outside the wheel" in found["warning", "version-mismatch"]["evidence"][0]


@pytest.mark.parametrize("name", ["libcublas.so.12", "librocblas.so.4", "libz-1a2b3c4d.so.1"])
def test_a_familiar_library_does_not_excuse_a_mismatch(name, tmp_path):
    _, found = examined(tmp_path, NEWER, *outside(tmp_path, name, ""), code=1)
    assert list(found) == [("error", "version-mismatch")]


def test_tensorflow_does_not_collide_with_itself(tmp_path):
    mini = mini_tensorflow()
    package = shutil.copytree(mini.package, tmp_path / "site/tensorflow")
    shutil.copy(package / FRAMEWORK, package / "python/_pywrap_tensorflow_internal.so")
    files = {str(f.relative_to(package.parent)): f for f in package.rglob("*") if f.is_file()}
    wheel = mini.wheel(tmp_path, files, name="tensorflow_of_ours")
    fixed, result = fix(wheel, mini.site, tmp_path / "out", "--verify")
    assert (result["status"], result["targets"]) == ("unchanged", [])
    assert [finding["code"] for finding in result["findings"]] == ["not-examined"]
    assert members(fixed) == members(wheel)
    for command, given in (("verify", wheel), ("check", package), ("check", package.parent)):
        done = tfrepair(command, given, "--tensorflow", mini.site)
        assert_one_line_error(done, "TensorFlow itself")


@pytest.mark.corpus
def test_the_published_tensorflow_is_left_alone():
    (result,) = report("check", download("tensorflow-cpu==2.16.2"), "--strict")["wheels"]
    assert [finding["code"] for finding in result["findings"]] == ["not-examined"]


@pytest.mark.corpus
def test_published_gpu_ops_on_a_cpu_build(tmp_path):
    """The libraries that are reported are exactly those that real TensorFlow cannot load."""
    wheel, env = download("tensorflow-recommenders-addons==0.8.1"), tensorflow("2.16.2")
    site = install(wheel, tmp_path, env)
    script = f"""
import pathlib
for library in pathlib.Path({str(site)!r}).rglob("*_ops.so"):
    try:
        tf.load_op_library(str(library))
    except tf.errors.NotFoundError:
        print("<fails>", library.relative_to({str(site)!r}))
"""
    output = run_script(env, script, "local").output
    failing = {line.split()[1] for line in output.splitlines() if line.startswith("<fails>")}
    found = findings(report("check", wheel, "--tensorflow", env, code=1)["wheels"][0])
    assert "version-mismatch" not in {finding["code"] for finding in found}
    reported = [finding for finding in found if finding["code"] == "unresolved-import"]
    assert len(failing) == 3 and {finding["library"] for finding in reported} == failing
    assert all("the CUDA runtime" in finding["message"] for finding in reported)
