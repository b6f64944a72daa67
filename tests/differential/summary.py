"""The figures of a run, and whether they are good enough."""

import re
from collections import Counter, defaultdict

# The least share of builds that must be repaired. "Ordinary" means a full symbol table, the
# default code model and no link-time optimisation.
REQUIRED = {
    ("elf", "ordinary"): 0.85,
    ("elf", "ordinary with --emit-relocs"): 0.95,
    ("macho", "with a map"): 0.8,
    ("pe", "with a map"): 0.8,
    ("real", "unstripped"): 0.9,
    ("real", "stripped, with an exported copy"): 0.7,
}
VERDICTS = ("right", "refused", "wrong", "unbuilt")
_HEADINGS = {"wrong": "Wrong results", "refused": "Refusals", "unbuilt": "Not built"}
_PARTICULAR = re.compile(r"`[^`]*`|0x[0-9a-f]+|\S*(?:::|_|/)\S*(?:\(.*?\))?|\b\d+\b")
_MOST_UNBUILT = 0.01  # linkers have bugs of their own, but more than this is a broken toolchain
_SEEDS_SHOWN = 8


def shortfalls(results, rates=True):
    """A line for each reason why the run fails."""
    counts = Counter(result.verdict for result in results)
    lines = [f"{counts['wrong']} wrong"] * bool(counts["wrong"])
    if counts["unbuilt"] > _MOST_UNBUILT * len(results):
        lines.append(f"{counts['unbuilt']} not built")
    if missed := sum(len(result.missed) for result in results):
        lines.append(f"the scanner misses {missed} references")
    if failed := sum(result.way_out.startswith("failed") for result in results):
        lines.append(f"the way out of {failed} refusals fails")
    for row, verdicts in _rows(results).items() if rates else ():
        if _rate(verdicts) < REQUIRED.get(row, 0):
            lines.append(
                f"{row[0]}, {row[1]}: {_rate(verdicts):.1%} repaired, below {REQUIRED[row]:.0%}"
            )
    return lines


def render(results):
    lines = [f"{'':38}" + "".join(f"{word:>9}" for word in ("builds", *VERDICTS, "repaired"))]
    for (file_format, group), verdicts in sorted(_rows(results).items()):
        numbers = (verdicts.total(), *(verdicts[verdict] for verdict in VERDICTS))
        name = f"  {group}" if group else file_format
        lines.append(f"{name:38}" + "".join(f"{n:9}" for n in numbers) + f"{_rate(verdicts):9.1%}")
    levels = Counter(result.kind for result in results if result.verdict == "right" and result.kind)
    if levels:
        lines.append("\nAssurance: " + ", ".join(f"{n} {kind}" for kind, n in levels.most_common()))
    if compared := sum(result.compared for result in results):
        missed = [f"  seed {result.seed}: {line}" for result in results for line in result.missed]
        lines.append(f"\nScanner: {len(missed)} of {compared} recorded references missed")
        lines += missed[:_SEEDS_SHOWN]
    if ways := Counter(result.way_out.partition(":")[0] for result in results if result.way_out):
        lines.append("\nWays out: " + ", ".join(f"{n} {way}" for way, n in ways.most_common()))
        failed = (result for result in results if result.way_out.startswith("failed"))
        lines += (f"  {result.format} {result.seed} {result.way_out}" for result in failed)
    for verdict, heading in _HEADINGS.items():
        if found := [result for result in results if result.verdict == verdict]:
            lines += [f"\n{heading}", *_kinds(found)]
    return "\n".join(lines)


def _rows(results):
    rows = defaultdict(Counter)
    for result in results:
        for group in ("", *result.groups):
            rows[result.format, group][result.verdict] += 1
    return rows


def _rate(verdicts):
    return verdicts["right"] / max(verdicts.total() - verdicts["unbuilt"], 1)


def _kinds(results):
    """Results of one kind together, with the options that all of them were built with."""
    kinds = defaultdict(list)
    for result in results:
        named_for_idiom = result.kind.startswith(("dies in", "differs in"))
        kind = result.kind if named_for_idiom else _PARTICULAR.sub("*", result.kind)
        kinds[result.format, kind].append(result)
    for (file_format, kind), found in sorted(kinds.items(), key=lambda item: -len(item[1])):
        common = [trait for trait in found[0].traits if all(trait in r.traits for r in found)]
        seeds = " ".join(str(result.seed) for result in found[:_SEEDS_SHOWN])
        ordinary = sum("ordinary" in result.groups for result in found)
        yield f"{len(found):6}  {file_format}: {kind}" + f" ({ordinary} ordinary)" * bool(ordinary)
        yield f"          seeds {seeds}" + f"; all with {' '.join(common)}" * bool(common)
