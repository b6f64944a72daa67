"""Repair generated wheels of several libraries, and run them alone and in pairs."""

import argparse
import os
import sys
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from tests.differential.neighbours.trial import try_seeds
from tests.support.cache import CACHE

VERDICTS = ("right", "apart", "refused", "wrong")
_SEEDS_PER_TASK = 5
_SEEDS_SHOWN = 8


def _arguments():
    parser = argparse.ArgumentParser(f"python -m {__package__}", description=__doc__)
    add = parser.add_argument
    add("-n", "--seeds", type=int, default=120, help="each is 5 wheels and 10 pairs (default: 120)")
    add("--first", type=int, default=0, metavar="SEED", help="the first seed (default: 0)")
    add("--seed", type=int, help="run this seed alone, and show each result")
    add("--keep", type=Path, metavar="FOLDER", help="a new folder for the wheels of --seed")
    add("-j", "--jobs", type=int, default=len(os.sched_getaffinity(0)), help="worker processes")
    options = parser.parse_args()
    if options.keep and (options.seed is None or options.keep.exists()):
        parser.error("--keep needs --seed, and a folder that does not exist yet")
    return options


def _describe(result):
    lines = [*result.wheels, *(f"  {kind}: {detail}" for kind, detail in result.faults)]
    return f"seed {result.seed}, {result.verdict}\n" + "\n".join(f"  {line}" for line in lines)


def _summary(results):
    yield f"{'':8}" + "".join(f"{word:>9}" for word in ("all", *VERDICTS, "runs"))
    for size, label in ((1, "wheels"), (2, "pairs")):
        found = [result for result in results if len(result.wheels) == size]
        counts = Counter(result.verdict for result in found)
        numbers = (len(found), *(counts[v] for v in VERDICTS), sum(r.runs for r in found))
        yield f"{label:8}" + "".join(f"{number:9}" for number in numbers)
    yield f"\n{sum(result.cured for result in results)} wheels do better than they did as built"
    for reason, count in Counter(r for result in results for r in result.excused).most_common():
        yield f"{count} have a check that fails now, and is excused: {reason}"
    kinds = defaultdict(list)
    for result in results:
        for kind, _ in result.faults:
            kinds[result.verdict, kind].append(result)
    for (verdict, kind), found in sorted(kinds.items()):
        seeds = sorted({result.seed for result in found})[:_SEEDS_SHOWN]
        yield f"\n{len(found)} {verdict}: {kind}; seeds {' '.join(map(str, seeds))}"
        yield _describe(min(found, key=lambda result: len(result.wheels)))


def main():
    options = _arguments()
    os.environ["TFREPAIR_CACHE_DIR"] = str(CACHE / "tfrepair")
    if options.seed is not None:
        results = try_seeds([options.seed], options.keep and options.keep.resolve())
        print("\n".join(_describe(r) for r in results if r.faults or len(r.wheels) == 1))
    else:
        seeds = range(options.first, options.first + options.seeds)
        tasks = [seeds[i : i + _SEEDS_PER_TASK] for i in range(0, len(seeds), _SEEDS_PER_TASK)]
        with ProcessPoolExecutor(options.jobs) as pool:
            results = [result for found in pool.map(try_seeds, tasks) for result in found]
        print("\n".join(_summary(results)))
    if wrong := sum(result.verdict == "wrong" for result in results):
        sys.exit(f"\nFailed: {wrong} wrong")


if __name__ == "__main__":
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    main()
