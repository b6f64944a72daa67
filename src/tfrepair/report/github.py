"""What GitHub Actions reads from a step's output (docs.github.com, "Workflow commands")."""

from collections.abc import Iterator, Sequence
from pathlib import PurePath

from tfrepair.report.phrases import group_findings, page, printable
from tfrepair.report.types import Document, FindingReport
from tfrepair.support.patterns import regex

# The runner takes a line that starts with `::` for a command, and `##[` anywhere in one.
_COMMAND = regex(r"(?m)(^\s*:)(?=:)|(##)(?=\[)")


def as_text(output: str) -> str:
    """Return the output so that the runner takes none of it for a command."""
    return _COMMAND.sub(lambda found: found[0] + " ", output)


def as_json(output: str) -> str:
    """The same for JSON, which keeps its meaning."""
    return output.replace("##[", "#\\u0023[")


def annotations(document: Document) -> Iterator[str]:
    """Yield a command for each input that failed, and each kind of error or warning that stands."""
    for subject, error, findings in _standing(document):
        if error:
            yield _command("error", subject, error)
        for first, *others in group_findings(f for f in findings if f["severity"] != "info"):
            where = (first["library"] or subject) + f" and {len(others):,} more" * bool(others)
            message = f"{where}: {first['message']} See {page(first['code'])}"
            yield _command(first["severity"], f"{first['code']} in {subject}", message)


def _standing(document: Document) -> Iterator[tuple[str, str | None, Sequence[FindingReport]]]:
    if document["command"] == "doctor":
        yield from ((p["name"], p["error"], p["findings"]) for p in document["packages"])
    elif document["command"] != "diff" and document["command"] != "doctor-symbol":
        for wheel in document["wheels"]:
            found = [finding for target in wheel["targets"] for finding in target["remaining"]]
            found += (f for f in wheel["findings"] if not (f["repair"] and wheel["output"]))
            runs = (run for each in wheel["verifications"] for run in each["runs"])
            failed = "verification failed" * any(run["outcome"] != "passed" for run in runs)
            yield PurePath(wheel["input"]).name, wheel["error"] or failed, found


def _command(severity: str, title: str, message: str) -> str:
    title, message = (as_text(printable(text)).replace("%", "%25") for text in (title, message))
    return f"::{severity} title={title.replace(':', '%3A').replace(',', '%2C')}::{message}"
