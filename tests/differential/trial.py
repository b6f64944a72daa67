"""Building, repairing and running some seeds, and the verdict on each."""

import tempfile
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path

from tests.differential import advice, product, scanner
from tests.differential.elf import ElfBuild
from tests.differential.macho import MachOBuild
from tests.differential.pe import PeBuild
from tests.differential.workshop import BuildError, Workshop

BUILDS = {build.format: build for build in (ElfBuild, MachOBuild, PeBuild)}


@dataclass(frozen=True)
class Result:
    format: str
    seed: int
    traits: tuple
    groups: tuple
    verdict: str  # right, refused or wrong; or unbuilt, which says nothing about tfrepair
    kind: str = ""  # of a wrong result, or a refusal's reason, or a right one's assurance
    detail: str = ""
    compared: int = 0  # relocations that the scanner was compared with
    missed: tuple = ()  # those that it did not report
    way_out: str = ""  # what came of following a refusal's advice


def try_seeds(file_format, seeds, keep=None, scan=True):
    """A result for each seed. With `keep`, the files stay there and the commands are printed.

    `scan` compares the scanner with the linker's records, and needs this tree's tfrepair.
    """
    workshop = Workshop(keep)
    results, ready, oracles, scans = [], [], {}, {}

    def record(build, *verdict, way_out=""):
        facts = (file_format, build.seed, build.traits, build.groups)
        results.append(Result(*facts, *verdict, *scans.get(build, ()), way_out=way_out))

    for seed in seeds:
        build = BUILDS[file_format](seed, workshop)
        try:
            if (oracle := build.oracle()) not in oracles:
                oracles[oracle] = build.run(oracle)
            if endings := [run.ending for run in oracles[oracle].values() if run.ending]:
                raise BuildError(f"the oracle fails: {endings[0]}")
            if scan and file_format == "elf":
                scans[build] = scanner.compare(build)
            ready.append((build, build.subject(), oracles[oracle]))
        except BuildError as error:
            record(build, "unbuilt", str(error).splitlines()[0], str(error))
    with tempfile.TemporaryDirectory(prefix="differential-") as scratch:
        subjects = [subject for _, subject, _ in ready]
        folder = keep or Path(scratch)
        answers = product.fix(subjects, folder, workshop.say)
        verdicts = {
            b: judge(b, a, expected) for (b, _, expected), a in zip(ready, answers, strict=True)
        }
        ways = {
            build: _way_out(build, answer, expected, folder / f"advised-{build.seed}")
            for (build, _, expected), answer in zip(ready, answers, strict=True)
            if answer.status == "refused" and not keep
        }
        again = [row for row in ready if verdicts[row[0]][0] == "right" and product.can_shrink()]
        subjects = [subject for _, subject, _ in again]
        answers = product.fix(subjects, folder / "shrunk", workshop.say, shrink=True)
        for (build, _, expected), answer in zip(again, answers, strict=True):
            verdict, kind, detail = judge(build, answer, expected)
            if verdict != "right" or answer.reason:
                reason = answer.reason.partition("\n")[0]
                verdicts[build] = (
                    "wrong",
                    f"with --shrink: {reason or kind}",
                    detail or answer.reason,
                )
        for build, verdict in verdicts.items():
            record(build, *verdict, way_out=ways.get(build, ""))
    return sorted(results, key=lambda result: result.seed)


def _way_out(build, answer, expected, folder):
    """Rebuild as the refusal says. If it could not see the code, the next one is followed too."""
    for attempt, outcome in enumerate(("one rebuild", "two steps")):
        if not (rebuilt := advice.followed(build, answer.advice)):
            if answer.advice.startswith("link ") and " instead of the copy" in answer.advice[:60]:
                return "only without the copy"
            return f"failed: nothing to do for `{answer.advice}`"
        try:
            subject = rebuilt.subject()
            if rebuilt.oracle() != build.oracle():
                expected = rebuilt.run(rebuilt.oracle())
        except BuildError:
            return "not built"
        (second,) = product.fix([subject], folder / str(attempt), build.workshop.say)
        verdict, kind, _ = judge(rebuilt, second, expected)
        if verdict in ("right", "unbuilt"):
            return outcome if verdict == "right" else "not built"
        if verdict == "wrong" or not advice.is_blind(answer.advice):
            break
        build, answer = rebuilt, second
    return f"failed: {verdict} after `{answer.advice}`: {kind}"


def judge(build, answer, expected):
    """The verdict, its kind and the detail."""
    if answer.status == "refused":
        return "refused", answer.reason.partition("\n")[0], answer.reason
    if not answer.library:
        kind = "traceback" if answer.status == "traceback" else "exit 2"
        return "wrong", f"{kind}: {answer.reason.splitlines()[0]}", answer.reason
    for mode, found in build.run(answer.library).items():
        if found != expected[mode]:
            if _linker_at_fault(build, expected):
                return "unbuilt", "the linker breaks it even without the copy", ""
            kind, detail = difference(expected[mode], found)
            kind = "left unchanged" if answer.status == "unchanged" else kind
            return "wrong", kind, f"in {mode} mode: {detail}"
    return "right", answer.assurance, ""


def _linker_at_fault(build, expected):
    try:
        return build.run(build.control()) != expected
    except BuildError:
        return False


def difference(expected, found):
    """The kind of the first difference, named for the idiom that shows it, and both sides."""
    if found.ending == "hang":
        return "hang", "it does not end"
    pairs = zip_longest(expected.lines, found.lines, fillvalue="")
    wanted, got = next(((a, b) for a, b in pairs if a != b), ("", ""))
    label = (wanted or got or "exit").split()[0].removeprefix("check_")
    place = {"start": "loading", "exit": "exiting"}.get(label, label)
    how = "dies in" if found.ending and not got else "differs in"
    return f"{how} {place}", f"expected {wanted!r}, got {got!r} {found.ending}".strip()
