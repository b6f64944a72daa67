"""Repair generated ops, and compare each with the same source linked correctly."""

import argparse
import json
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict
from itertools import count, groupby, islice
from pathlib import Path

from tests.differential import summary
from tests.differential.builds import LINKS_PER_OP
from tests.differential.trial import BUILDS, try_seeds
from tests.support.cache import CACHE

_SEEDS_PER_TASK = 2 * LINKS_PER_OP


def _arguments():
    parser = argparse.ArgumentParser(prog="python -m tests.differential", description=__doc__)
    add = parser.add_argument
    add("-n", "--builds", type=int, default=2000, help="how many ELF builds (default: 2000)")
    add("--first", type=int, default=0, metavar="SEED", help="the first seed (default: 0)")
    add("--seed", type=int, help="build this seed alone, keep its files and print the commands")
    add("--keep", type=Path, metavar="FOLDER", help="where --seed keeps them")
    add("--format", choices=BUILDS, help="only this format, with --builds of it")
    add("--arch", choices=("x86_64", "aarch64"), help="only the seeds of this architecture")
    add("--src", type=Path, metavar="FOLDER", help="test the tfrepair in this src folder")
    add("-j", "--jobs", type=int, default=len(os.sched_getaffinity(0)), help="worker processes")
    add("--no-rates", action="store_true", help="do not require the repair rates")
    add("--json", type=Path, metavar="FILE", help="also write every result there")
    options = parser.parse_args()
    if options.src and not (options.src / "tfrepair/__init__.py").is_file():
        parser.error(f"{options.src} has no tfrepair package")
    return options


def _tasks(options):
    for file_format in [options.format] if options.format else BUILDS:
        build = BUILDS[file_format]
        if options.arch and options.arch not in build.arches:
            continue
        seeds = count(options.first)
        if options.arch:
            seeds = (seed for seed in seeds if build(seed, None).arch == options.arch)
        wanted = options.builds if options.format else round(options.builds * build.share)
        for _, batch in groupby(islice(seeds, wanted), lambda seed: seed // _SEEDS_PER_TASK):
            yield file_format, list(batch)


def _one(options):
    file_format = options.format or "elf"
    keep = (options.keep or CACHE / f"differential-{file_format}-{options.seed}").resolve()
    (result,) = try_seeds(file_format, [options.seed], keep, scan=not options.src)
    print(f"\n{' '.join(result.traits)}\n{result.verdict}: {result.kind}\n{result.detail}")
    for line in result.missed:
        print(f"The scanner misses {line}")
    print(f"The files are in {keep}")
    return summary.shortfalls([result], rates=False)


def _many(options):
    results = []
    with ProcessPoolExecutor(options.jobs) as pool:
        tasks = _tasks(options)
        for future in [pool.submit(try_seeds, *task, scan=not options.src) for task in tasks]:
            results += future.result()
            if sys.stderr.isatty():
                print(f"{len(results)} builds", end="\r", file=sys.stderr)
    print(summary.render(results))
    if options.json:
        options.json.write_text(json.dumps([asdict(result) for result in results], indent=1))
    return summary.shortfalls(results, rates=not options.no_rates)


def main():
    options = _arguments()
    os.environ["TFREPAIR_CACHE_DIR"] = str(CACHE / "tfrepair")
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # numpy's threads would make forking unsafe
    if options.src:
        sys.path.insert(0, str(options.src.resolve()))
    failures = _many(options) if options.seed is None else _one(options)
    if failures:
        sys.exit("\nFailed: " + "; ".join(failures))


if __name__ == "__main__":
    main()
