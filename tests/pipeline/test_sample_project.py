"""testdata/sample-op from source to a result, with cibuildwheel's contract but no container."""

import os
import shutil
import sys
import sysconfig

import pytest
import tomli

from tests.support.cache import ROOT, run
from tests.support.schema import report
from tests.support.tensorflow import assert_passes, package_folder, tensorflow
from tests.support.wheels import members


@pytest.mark.corpus
def test_from_source_to_a_correct_result(tmp_path):
    env, prefix = tensorflow("2.21.0"), tmp_path / "prefix"
    project = shutil.copytree(ROOT / "testdata/sample-op", tmp_path / "project")
    pip = (sys.executable, "-m", "pip", "--python", env / "bin/python")
    variables = os.environ | dict.fromkeys(("LIBRARY_PATH", "LD_LIBRARY_PATH"), f"{prefix}/lib")
    run("make", "-C", project / "libgain", "install", f"PREFIX={prefix}")
    build = ("wheel", "--no-deps", "--no-build-isolation", "-w", tmp_path / "built", project)
    run(*pip, *build, env=variables)
    (built,) = (tmp_path / "built").iterdir()
    assert built.name.endswith("-linux_x86_64.whl")

    # cibuildwheel fills in the line, runs it with `sh -c` in the project, and wants one wheel.
    line = tomli.loads((project / "pyproject.toml").read_text())["tool"]["cibuildwheel"]
    (tmp_path / "repaired").mkdir()
    filled = line["repair-wheel-command"].format(
        package=project, dest_dir=tmp_path / "repaired", wheel=built
    )
    variables["PATH"] = f"{sysconfig.get_path('scripts')}:/usr/bin:/bin"
    variables["PYTHONPATH"] = str(package_folder(env).parent)  # TensorFlow beside tfrepair
    variables["TFREPAIR_VERIFY"] = "0"  # it is verified below, without the library's original
    assert "installed beside tfrepair" in run("sh", "-c", filled, cwd=project, env=variables)
    (repaired,) = (tmp_path / "repaired").iterdir()
    assert "manylinux" in repaired.name
    bundled = [name for name in members(repaired) if ".libs/lib" in name]
    assert len(bundled) == 1 and "libgain-" in bundled[0]
    shutil.rmtree(prefix)

    report("check", repaired, "--tensorflow", env, "--strict")
    document = report("verify", repaired, "--tensorflow", env, cwd=project)
    (verification,) = document["wheels"][0]["verifications"]
    assert list(verification["ops"].values()) == [["Amplify"]]
    assert [found["outcome"] for found in verification["runs"]] == ["passed"] * 8

    run(*pip, "install", "--no-deps", "--target", tmp_path / "site", repaired)
    script = "import sample_op; assert round(float(sample_op.amplify(3.0, decibels=40))) == 300"
    assert_passes(env, script, tmp_path / "site", modes=["global"])
