"""What no text for people may say, whatever the wheel."""

import re

import click

from tfrepair.report import markdown, terminal

_FAULTS = re.compile(
    r"other libraries that TensorFlow|\b(?:global|local) mode\b|\bcross(?:es)?\b|\bNone\b"
    r"|(?<![\w.,/-])1 (?:librarie|call|reference|symbol|error|warning|run|finding|function)s\b"
    r"|\bno TensorFlow, which\b|[a-z]\.\. | , |\(\s*,|\ba copy of other\b|, other$",
    re.MULTILINE,
)


def assert_readable(document):
    """Each finding is a sentence, and no rendering has jargon or a wrong plural."""
    for wheel in document["wheels"]:
        found = [f for t in wheel["targets"] for f in (*t["findings"], *t["remaining"])]
        for finding in (*found, *wheel["findings"]):
            assert finding["message"].endswith("."), finding["message"]
            if "initialiser" in finding["message"]:
                assert any("an initialiser is" in line for line in finding["evidence"])
    for text in (click.unstyle(terminal.render(document)), markdown.render(document)):
        assert not _FAULTS.findall(text), text


def assert_result_readable(result):
    """The same, for one wheel's part of the report of `fix`."""
    assert_readable({"command": "fix", "dry_run": False, "wheels": [result]})
