"""What a maintainer reads first: in the terminal, by `explain`, and on GitHub."""

import json
import re

import pytest

from tests.report.hostile import KINDS
from tests.support.cache import ROOT
from tests.support.command import assert_one_line_error, tfrepair
from tests.support.fakes import library
from tests.support.mini import OP, faulty_op, mini_tensorflow
from tfrepair.report import github, pages


@pytest.fixture
def wheels(tmp_path):
    """One that is repaired, and one that is refused over a library whose name is a command."""
    mini = mini_tensorflow()
    text = "namespace tensorflow { int Gone(); }"
    text += " CHECK(go) { return Gone() + !LookInside().empty_string; }"
    lacking = library(text)
    good = mini.wheel(tmp_path, {OP: faulty_op()}, name="good")
    bad = mini.wheel(tmp_path, {"bad/a,b:%0A##[error]\n::add-mask::x.so": lacking}, name="bad")
    return good, bad, "--tensorflow", mini.site


def test_a_repair_is_no_error_and_detail_is_asked_for(wheels, tmp_path):
    good, _, *target = wheels
    brief, whole = (tfrepair("fix", good, *target, *v, cwd=tmp_path).stdout for v in ([], ["-v"]))
    assert "fixed[split-runtime]" in brief and "error[" not in brief + whole
    assert "changed[" in whole and "changed[" not in brief
    assert len(brief.splitlines()) <= 15 and "--verify" in brief


def test_several_wheels_end_with_those_that_were_not_written(wheels, tmp_path):
    lines = tfrepair("fix", *wheels, cwd=tmp_path).stdout.splitlines()
    assert lines[-2:] == [f"not written: {wheels[1]}", "1 repaired, 1 not written"]


def test_check_promises_no_repair(wheels):
    good, _, *target = wheels
    assert "if `fix` can show that to be safe" in tfrepair("check", good, *target).stdout


def test_every_page_is_listed_and_points_to_no_file():
    listed = [line.split()[0] for line in tfrepair("explain").stdout.splitlines() if line]
    files = (page for page in ROOT.glob("docs/**/*.md") if page.name != "README.md")
    assert sorted(listed) == sorted(["findings", *(page.stem for page in files)])
    for text in map(pages.text_of, listed):
        assert not re.search(r"\]\((?!http)", text)
        assert set(re.findall(r"tfrepair explain ([a-z][\w-]+)", text)) <= set(listed)
    assert "    tfrepair explain building\n" in pages.text_of("repair-refused")
    assert tfrepair("explain", "loose-pin").stdout == pages.text_of("loose-pin")
    assert_one_line_error(tfrepair("explain", "../README"), "no finding or topic is called")


def test_every_link_of_the_manual_leads_somewhere():
    def anchors(file):
        headings = re.findall(r"^#+ (.+)", file.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}

    broken = []
    for page in (*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")):
        for path, anchor in re.findall(r"\]\((?!http)([^()#]*)#?([^()]*)\)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []


@pytest.mark.parametrize("as_json", [False, True])
def test_github_gets_annotations_and_a_summary(as_json, wheels, tmp_path):
    summary = tmp_path / "summary.md"
    summary.write_text("earlier\n")
    variables = {"GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": str(summary)}
    done = tfrepair("fix", *wheels, *["--json"] * as_json, cwd=tmp_path, env=variables)
    lines = (done.stdout + done.stderr).splitlines()
    (command,) = (line for line in lines if line.lstrip().startswith("::"))
    assert re.fullmatch(r"::error title=version-mismatch in bad-[^:,]+::bad/a,b:%250A.+", command)
    assert "##[" not in done.stdout + done.stderr
    assert summary.read_text().startswith("earlier\n# tfrepair fix")
    assert not as_json or "##[" in json.dumps(json.loads(done.stdout))


@pytest.mark.parametrize("kind", KINDS)
def test_each_annotation_is_one_line(kind, hostile):
    commands = list(github.annotations(hostile[kind]))
    assert all(command.isprintable() for command in commands)
    assert bool(commands) == (kind in ("check", "doctor")) or kind == "fix"
