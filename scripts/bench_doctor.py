"""Time `doctor` on the large healthy environments, against `nm -D` on the same libraries.

python -m scripts.bench_doctor [NAME...]
"""

import os
import resource
import statistics
import subprocess
import sys
import time

from tests.support.environments import CASES
from tfrepair.hosts.installed import find_packages, read_package
from tfrepair.model import Platform

RUNS = 3


def timed(*commands):
    """The median seconds of wall clock and of CPU that running them all takes."""

    def cpu():
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    times = []
    for _ in range(RUNS):
        start, used = time.monotonic(), cpu()
        for command in commands:
            subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        times.append((time.monotonic() - start, cpu() - used))
    wall, work = map(statistics.median, zip(*times, strict=True))
    return f"{wall:.1f} s ({work:.1f} s of CPU)"


def main(names):
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # as installed by pip, it has bytecode
    for name in names or [name for name, case in CASES.items() if case.large]:
        env = CASES[name].env()
        packages = find_packages(map(str, env.glob("lib/*/site-packages")))
        read = (read_package(package, Platform("elf", "x86_64")) for package in packages)
        files = [package.site / member for package in read for member in package.libraries]
        size = sum(file.stat().st_size for file in files)
        print(f"{name}: {len(packages)} packages, {len(files)} libraries, {size / 1e9:.1f} GB")
        print("  doctor:", timed([sys.executable, "-m", "tfrepair", "doctor", "--python", env]))
        print("  one nm -D for all:", timed(["nm", "-D", *files]))
        print("  one nm -D for each:", timed(*(["nm", "-D", file] for file in files)), flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
