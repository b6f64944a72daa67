"""Repair ops made of real code, and check each decision against the object files."""

import argparse
import os
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from tests.differential import summary
from tests.oracle.sources import PROJECTS
from tests.oracle.trial import try_seed
from tests.support.cache import CACHE


def _arguments():
    parser = argparse.ArgumentParser(prog="python -m tests.oracle", description=__doc__)
    add = parser.add_argument
    add("seeds", type=int, nargs="*", help="default: 0 to 209")
    add("--project", action="append", choices=PROJECTS, help="draw only from these")
    add("--keep", type=Path, metavar="FOLDER", help="keep one seed's files there")
    add("--src", type=Path, metavar="FOLDER", help="test the tfrepair in this src folder")
    add("-j", "--jobs", type=int, default=len(os.sched_getaffinity(0)), help="worker processes")
    add("-v", "--verbose", action="store_true", help="print each result as it comes")
    return parser.parse_args()


def main():
    options = _arguments()
    os.environ["TFREPAIR_CACHE_DIR"] = str(CACHE / "tfrepair")
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # numpy's threads would make forking unsafe
    if options.src:
        sys.path.insert(0, str(options.src.resolve()))
    results, work = [], partial(try_seed, projects=options.project, keep=options.keep)
    with ProcessPoolExecutor(options.jobs) as pool:
        for result in pool.map(work, options.seeds or range(210)):
            results.append(result)
            if options.verbose:
                print(result.seed, result.verdict, *result.traits, flush=True)
                print(*(f"    {x}\n" for x in result.detail.splitlines()[:8]), sep="", end="")
    decisions = sum((result.decisions for result in results), Counter())
    print(summary.render(results))
    print("\nDecisions: " + ", ".join(f"{n:,} {kind}" for kind, n in decisions.most_common()))
    if failures := summary.shortfalls(results, rates=not options.seeds and not options.project):
        sys.exit("\nFailed: " + "; ".join(failures))


if __name__ == "__main__":
    main()
