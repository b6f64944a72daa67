"""CPU seconds of each stage of one run: python -m scripts.stages fix WHEEL [OPTION...] (Linux)"""

import os
import sys
import tempfile
import time
from collections import Counter
from contextlib import redirect_stdout, suppress
from functools import wraps

os.environ["OPENBLAS_NUM_THREADS"] = "1"

from tfrepair import cli
from tfrepair.commands import examination, repair
from tfrepair.commands.common import tasks
from tfrepair.formats.listing import Listing
from tfrepair.hosts.catalog import Catalog


def whole_process():
    """With its helper threads, and the programs that it ran."""
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


STAGES = (
    ("inflate, check and store", whole_process, (tasks, "read_library"), (tasks, "check_files")),
    ("read symbol tables, before and after", time.thread_time, (tasks.Reading, "read")),
    (
        "build and classify sets of names",
        time.thread_time,
        (Listing, "binary"),
        (Catalog, "_split"),
    ),
    (
        "diagnose, before and after",
        time.thread_time,
        (examination, "diagnose"),
        (repair, "diagnose"),
    ),
    ("disassemble, prove and edit", whole_process, (tasks, "edit_library")),
    ("hash, deflate and check the stream", whole_process, (tasks, "pack_file")),
)


def instrument(log):
    """Forked workers inherit the timers. A stage is not charged for the stages inside it."""
    inner = []

    def timed(stage, clock, function):
        @wraps(function)
        def wrapper(*arguments, **options):
            inner.append(0)
            start = clock()
            try:
                return function(*arguments, **options)
            finally:
                spent, nested = clock() - start, inner.pop()
                inner[-1:] = [seconds + spent for seconds in inner[-1:]]
                os.write(log, f"{spent - nested} {stage}\n".encode())

        return wrapper

    for stage, clock, *places in STAGES:
        for owner, name in places:
            setattr(owner, name, timed(stage, clock, getattr(owner, name)))


def main():
    seconds = Counter({"start-up": time.process_time()} | {stage[0]: 0 for stage in STAGES})
    with tempfile.TemporaryFile("a+") as log:
        instrument(log.fileno())
        with redirect_stdout(sys.stderr), suppress(SystemExit):
            cli.main()
        total = whole_process()
        log.seek(0)
        for line in log:
            spent, _, stage = line.strip().partition(" ")
            seconds[stage] += float(spent)
    seconds["pass data between processes, write, report"] = total - seconds.total()
    for stage, spent in seconds.items():
        print(f"| {stage} | {spent:.2f} | {spent / total:.0%} |")


if __name__ == "__main__":
    main()
