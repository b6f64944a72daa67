"""Several targets, --matrix, `loose-pin`, and naming a release that fits."""

import pytest
from packaging.requirements import Requirement

import tfrepair
from tests.support import command
from tests.support.cache import download
from tests.support.command import findings
from tests.support.fakes import RELEASES, caller, index, release_site
from tests.support.schema import report, valid
from tests.support.tensorflow import tensorflow
from tfrepair.report import terminal

ANY_BUILD = "other-distribution"  # these releases are tensorflow-cpu, whatever a wheel requires


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    folder = tmp_path_factory.mktemp("releases")
    return {version: release_site(folder, version) for version in RELEASES}


def hints(wheel_report):
    return {f["evidence"][-1] for f in findings(wheel_report) if f["code"] == "version-mismatch"}


@pytest.mark.parametrize(
    ("function", "requires", "severity", "words"),
    [
        ("Middle", ["tensorflow>=2.18"], "warning", "releases that were not checked"),
        ("Middle", ["tensorflow<2.19"], "warning", "releases that were not checked"),
        ("Middle", ["tensorflow~=2.18"], "warning", "releases that were not checked"),
        ("Middle", ["tensorflow==2.*"], "warning", "releases that were not checked"),
        ("Middle", ["tensorflow>=2.18,<=2.19"], "warning", "releases that were not checked"),
        ("Middle", ['tensorflow==2.18.*; extra == "tf"'], "warning", "only its extra 'tf'"),
        ("Middle", [], "info", "names no TensorFlow"),
        ("Middle", ["tensorflow>=2.18,<2.19"], None, None),
        ("Middle", ["tensorflow~=2.18.0"], None, None),
        ("Middle", ["tensorflow-cpu==2.18.1"], None, None),
        ("TF_Version", ["tensorflow>=2.0"], None, None),
    ],
)
def test_loose_pin_from_the_metadata_alone(function, requires, severity, words, sites, tmp_path):
    wheel = caller(tmp_path, function, *requires)
    document = valid(
        tfrepair.check(wheel, tensorflow=sites["2.18.1"], strict=True, ignore=[ANY_BUILD])
    )
    found = document["wheels"][0]["findings"]
    assert [(f["code"], f["severity"]) for f in found] == [("loose-pin", severity)] * bool(severity)
    assert all(words in f["message"] and "2.18" in f["at_source"] for f in found)
    assert document["exit_code"] == (severity == "warning")


def test_a_loose_pin_does_not_block_fix_and_can_be_ignored(sites, tmp_path):
    wheel, target = caller(tmp_path, "Middle", "tensorflow>=2.0"), sites["2.18.1"]
    document = tfrepair.fix(wheel, tensorflow=target, wheel_dir=tmp_path / "out")
    assert (document["exit_code"], document["wheels"][0]["status"]) == (0, "unchanged")
    assert (tmp_path / "out" / wheel.name).read_bytes() == wheel.read_bytes()
    assert "warning[loose-pin]" in terminal.render(document)
    ignored = tfrepair.check(wheel, tensorflow=target, strict=True, ignore=["loose-pin", ANY_BUILD])
    assert ignored["wheels"][0]["status"] == "clean"


def test_several_targets_give_a_table_and_the_true_pin(sites, tmp_path):
    wheel = caller(tmp_path, "Middle", "tensorflow>=2.16")
    versions = ("2.16.2", "2.17.1", "2.18.1", "2.19.0")
    done = command.tfrepair("check", wheel, *(f"--tensorflow={sites[v]}" for v in versions))
    assert done.returncode == 1
    rows = [line.split() for line in done.stdout.splitlines() if line.startswith("  tensorflow-c")]
    assert [(row[1], row[-1]) for row in rows] == [
        ("2.16.2", "version-mismatch"),
        ("2.17.1", "fits"),
        ("2.18.1", "fits"),
        ("2.19.0", "version-mismatch"),
    ]
    assert "Requires-Dist: tensorflow>=2.17,<2.19 would be true" in done.stdout
    assert "beside TensorFlow 2.16.2 and 2.19.0, where it cannot work" in done.stdout
    assert "it fits tensorflow-cpu 2.17.1, tensorflow-cpu 2.18.1" in done.stdout


def test_the_pin_leaves_out_a_minor_that_was_not_checked(sites, tmp_path):
    wheel = caller(tmp_path, "Always", "tensorflow-cpu")
    document = tfrepair.check(wheel, tensorflow=[sites["2.16.2"], sites["2.18.1"]])
    pin = Requirement(document["wheels"][0]["pins"][0]["suggested"])
    assert (pin.name, list(pin.specifier.filter(RELEASES))) == (
        "tensorflow-cpu",
        ["2.16.2", "2.18.1"],
    )


def test_without_a_search_the_metadata_names_the_release(sites, tmp_path):
    wheel = caller(tmp_path, "Middle", "tensorflow>=2.18.0,<2.19")
    result = tfrepair.check(wheel, tensorflow=sites["2.19.0"], search=False)["wheels"][0]
    assert all("meant for TensorFlow 2.18 (not checked)" in hint for hint in hints(result))
    assert hints(result) and not result["findings"]


@pytest.mark.slow
def test_matrix_tries_the_newest_of_each_admitted_minor(tmp_path):
    wheel = caller(tmp_path, "Middle", "tensorflow>=2.17")
    result = report("check", wheel, "--matrix", code=1, env=index(tmp_path))["wheels"][0]
    assert [target["version"] for target in result["targets"]] == ["2.17.1", "2.18.1", "2.19.0"]
    assert result["pins"][0]["suggested"] == "tensorflow>=2.17,<2.19"
    assert [finding["code"] for finding in result["findings"]] == ["loose-pin", ANY_BUILD]

    honest = caller(tmp_path, "Middle", "tensorflow-cpu>=2.17,<2.19")
    report("check", honest, "--matrix", "--strict", env=index(tmp_path))


@pytest.mark.slow
def test_a_mismatch_searches_for_a_release_that_fits(sites, tmp_path):
    wheel = caller(tmp_path, "Old", "tensorflow>=2.16")
    arguments = ("fix", wheel, "--tensorflow", sites["2.19.0"], "-w", tmp_path / "out")
    result = report(*arguments, code=1, env=index(tmp_path))["wheels"][0]
    assert hints(result) == {"it fits tensorflow-cpu 2.16.2"}
    assert result["pins"][0]["suggested"] == "tensorflow>=2.16,<2.17"


@pytest.mark.corpus
def test_tensorflow_text_points_to_its_release():
    wheel = download("tensorflow-text==2.18.1")
    document = report("check", wheel, "--tensorflow", tensorflow("2.19.0"), "--search", code=1)
    assert hints(document["wheels"][0]) == {"it fits tensorflow 2.18.1"}
