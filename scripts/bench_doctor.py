"""Time `doctor` on the large healthy environments, against `nm -D` on the same libraries.

python -m scripts.bench_doctor [NAME...]
"""

import os
import resource
import statistics
import subprocess
import sys
import time
from pathlib import Path

from tests.support.environments import CASES
from tfrepair.commands.common.workers import Workers
from tfrepair.commands.doctor.environment import Environment
from tfrepair.loader.drivers import Drivers
from tfrepair.loader.loads import Loads
from tfrepair.support.progress import quiet

ROUNDS = 21


def timed(command):
    """The seconds of wall clock and of CPU that it takes."""

    def cpu():
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    start, used = time.monotonic(), cpu()
    subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True)
    return time.monotonic() - start, cpu() - used


def libraries(env):
    """The files that `doctor` examines: the packages', and those that they and Python load."""
    with Workers(None) as workers:
        installation = Environment.open(env, quiet).read(workers)
    own = [Path(library.path) for each in installation.of.values() for library in each]
    loads = Loads(installation)
    loaded = dict.fromkeys(
        [*(x for p in loads.alone.values() for x in p.libraries), *Drivers(loads).libraries]
    )
    return own, [Path(library.path) for library in loaded if not library.package.is_package]


def main(names):
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # as installed by pip, it has bytecode
    for name in names or [name for name, case in CASES.items() if case.large]:
        env = CASES[name].env()
        own, others = libraries(env)
        size = sum(file.stat().st_size for file in own + others)
        print(f"{name}: {len(own)} libraries and {len(others)} of the system, {size / 1e9:.1f} GB")
        commands = {
            "doctor": [sys.executable, "-m", "tfrepair", "doctor", "--python", env],
            "nm -D": ["nm", "-D", *own, *others],
            "nm -D without the system's": ["nm", "-D", *own],
        }
        # They take turns, since a shared machine changes its pace. The first round fills caches.
        rounds = [list(map(timed, commands.values())) for _ in range(ROUNDS + 1)][1:]
        for number, label in enumerate(commands):
            wall, work = map(statistics.median, zip(*(r[number] for r in rounds), strict=True))
            wins = sum(r[0][0] <= r[number][0] for r in rounds)
            verdict = f"; doctor took no longer in {wins} of {ROUNDS} rounds" * bool(number)
            print(f"  {label}: {wall:.2f} s ({work:.2f} s of CPU){verdict}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
