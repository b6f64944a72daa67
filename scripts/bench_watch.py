"""Time `doctor` watching `import tensorflow, torch`, against the plain run and a plain `doctor`.

python -m scripts.bench_watch [ROUNDS]
"""

import os
import statistics
import sys

from scripts.bench_doctor import timed
from tests.support.environments import CASES

ROUNDS = 7


def main(rounds):
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    env = CASES["deep-learning"].env()
    program = [env / "bin/python", "-c", "import tensorflow, torch"]
    doctor = [sys.executable, "-m", "tfrepair", "doctor", "--python", env]
    commands = {"the program": program, "doctor": doctor, "watching": [*doctor, "--", *program]}
    # They take turns, since a shared machine changes its pace. The first round fills caches.
    times = [list(map(timed, commands.values())) for _ in range(rounds + 1)][1:]
    for number, label in enumerate(commands):
        wall, work = map(statistics.median, zip(*(each[number] for each in times), strict=True))
        print(f"{label}: {wall:.2f} s ({work:.2f} s of CPU)")
    for kind, name in enumerate(("time", "CPU time")):
        ratios = [(both[kind] - static[kind]) / plain[kind] for plain, static, both in times]
        print(f"watching adds {statistics.median(ratios):.2f} times the program's {name}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else ROUNDS)
