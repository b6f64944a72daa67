"""The terminal and Markdown reports, and the files that --report writes."""

import copy
import json
from html.parser import HTMLParser

import click
import pytest
from markdown_it import MarkdownIt

import tfrepair
from tests.report.hostile import KINDS, SYMBOL
from tests.support import command
from tests.support.command import assert_one_line_error
from tests.support.fakes import colliding
from tests.support.mini import mini_tensorflow
from tfrepair.report import markdown, terminal
from tfrepair.report.blocks import Output

STRUCTURE = {"h1", "h2", "h3", "p", "strong", "br", "table", "thead", "tbody", "tr", "th", "td"}


def line_end(kind):
    """Pasted text is read with Unix's."""
    return r"\n" if kind == "symbol" else r"\r\n"


class Rendered(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(source))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize("kind", KINDS)
def test_hostile_names_stay_text_in_the_terminal(kind, hostile):
    text = terminal.render(hostile[kind])
    assert "\x1b[2J" not in text
    assert all(line.isprintable() for line in click.unstyle(text).split("\n"))
    assert rf"[c](d)\x1b[2J{line_end(kind)}# e" in text


@pytest.mark.parametrize("kind", KINDS)
def test_hostile_names_stay_text_in_markdown(kind, hostile):
    page = Rendered(markdown.render(hostile[kind]))
    assert set(page.tags) <= STRUCTURE
    assert (page.tags.count("h1"), page.tags.count("strong")) == (1, 1)
    assert rf"<img src=x onerror=alert(1)>|`a`**b**[c](d)\x1b[2J{line_end(kind)}# e" in page.text


def test_a_process_cannot_print_its_way_out_of_a_code_block(hostile, monkeypatch):
    monkeypatch.setattr(markdown, "outline", lambda _: [Output(f"```\n\n{SYMBOL}")])
    assert Rendered(markdown.render(hostile["fix"])).tags == ["h1", "pre", "code"]


def test_markdown_fits_a_job_summary_and_keeps_every_verdict(hostile):
    document = copy.deepcopy(hostile["check"])
    target = document["wheels"][0]["targets"][0]
    target["findings"] = [{**target["findings"][0], "component": str(n)} for n in range(50)]
    document["wheels"] *= 60
    text = markdown.render(document)
    assert len(text.encode()) < 1 << 20
    assert Rendered(text).tags.count("strong") == 60
    assert text.endswith("The rest is in the JSON and HTML reports.\n")


def test_reports_are_written_by_their_extensions(tmp_path):
    wheel = colliding(tmp_path / "日本語")
    reports = [f"--report={tmp_path / name}" for name in ("r.json", "r.md", "r.HTML")]
    target, narrow = mini_tensorflow().site, {"PYTHONIOENCODING": "cp1252"}
    done = command.tfrepair("check", wheel, "--tensorflow", target, *reports, env=narrow)
    assert done.returncode == 0 and "\\u65e5" in done.stdout, done.stderr
    assert json.loads((tmp_path / "r.json").read_bytes())["wheels"][0]["input"] == str(wheel)
    assert "no errors, 1 warning" in (tmp_path / "r.md").read_text("utf-8").splitlines()[2]
    assert (tmp_path / "r.HTML").read_text("utf-8").startswith("<!DOCTYPE html>")


def test_another_extension_is_refused_before_any_work(hostile, tmp_path):
    done = command.tfrepair("fix", "absent.whl", "--report", tmp_path / "r.pdf")
    assert_one_line_error(done, "r.pdf", ".json, .md or .html")
    with pytest.raises(tfrepair.TfrepairError, match="must end in"):
        tfrepair.save_report(hostile["diff"], tmp_path / "r.txt")
