"""Time tfrepair beside auditwheel on published wheels: python -m scripts.bench [--runs N]"""

import argparse
import hashlib
import os
import statistics
import sys
import sysconfig
import tempfile
import time
import zipfile
from pathlib import Path

import deflate

from scripts.measure import measure, median
from tests.support.cache import CACHE, ROOT, download
from tests.support.mini import OP, SOURCES, compile_mini, faulty_op, mini_tensorflow, source
from tests.support.tensorflow import package_folder, tensorflow
from tests.support.toolchain import Toolchain
from tfrepair.packages.wheel.archive import open_wheel

WHEELS = {
    "tensorflow-text==2.21.1": "2.21.0",
    "tensorflow-quantum==0.7.3": "2.15.1",
    "tensorflow-io==0.37.1": "2.16.2",
    "ortools==9.15.6755": "2.21.0",
}
# TensorFlow's own, and the FFmpeg libraries that tensorflow-io expects on the user's system.
EXCLUDED = ("libtensorflow*", "_pywrap_tensorflow*", "libav*", "libswscale*")
PATIENCE = 60  # seconds of auditwheel on one case, after which no further run is started


def floor(wheel, repaired):
    """CPU seconds to inflate and hash everything, and to hash and deflate what changed."""
    before = {member.name: member.crc for member in open_wheel(wheel).members.values()}
    with zipfile.ZipFile(repaired) as archive:
        changed = [archive.read(e) for e in archive.infolist() if before.get(e.filename) != e.CRC]
    start = time.process_time()
    for member in open_wheel(wheel).members.values():
        member.read()
    for data in changed:
        hashlib.sha256(data)
        deflate.deflate_compress(data, 6)
    return time.process_time() - start


def small_ops(scratch):
    """What most users have: the demo's op, which is isolated, and one that has to be relinked."""
    yield "small op, isolated", next(ROOT.glob("testdata/wheels/*.whl")), tensorflow("2.21.0")
    mini = mini_tensorflow()
    yield "small op, relinked", mini.wheel(scratch, {OP: faulty_op()}), mini.site


def compare(label, wheel, host, runs, scratch):
    target = ("--tensorflow", host)
    excludes = [f"--exclude={pattern}" for pattern in EXCLUDED]
    pairs = {
        "check": (["tfrepair", "check", wheel, *target], ["auditwheel", "show", wheel]),
        "fix": (
            ["tfrepair", "fix", wheel, *target, "-w", scratch / "ours"],
            ["auditwheel", "repair", *excludes, "-w", scratch / "theirs", wheel],
        ),
    }
    measure(pairs["check"][0])  # caches the target's index
    measure(["auditwheel", "--version"])
    for name, (own, other) in pairs.items():
        rounds = []
        while len(rounds) < runs and sum(slow.wall for _, slow in rounds) < PATIENCE:
            rounds.append((measure(own), measure(other, sample_every=0.25)))
        ours, theirs = (median(samples) for samples in zip(*rounds, strict=True))
        memory = measure(own, sample_every=0.02).megabytes
        least = f"{floor(wheel, scratch / 'ours' / wheel.name):.2f}" if name == "fix" else ""
        cells = (
            *(
                label,
                name,
                len(rounds),
                f"{ours} / {memory:.0f}",
                f"{theirs} / {theirs.megabytes:.0f}",
            ),
            *(f"{theirs.wall / ours.wall:.1f} / {theirs.cpu / ours.cpu:.1f}", least),
        )
        print("|", " | ".join(map(str, cells)), "|", flush=True)


def sizes(runs, scratch):
    pin = "tensorflow-text==2.21.1"
    wheel, target = download(pin), ("--tensorflow", tensorflow(WHEELS[pin]))
    print(f"\n| {pin} | MB | Wall / CPU, s |\n|---|---|---|")
    print(f"| as published | {wheel.stat().st_size / 1e6:.1f} | |")
    for flags in ([], ["--shrink"]):
        usage = measure(["tfrepair", "fix", wheel, *target, "-w", scratch / "sized", *flags])
        size = (scratch / "sized" / wheel.name).stat().st_size / 1e6
        print(f"| {' '.join(['fix', *flags])} | {size:.1f} | {usage} |", flush=True)


def indexing(runs, scratch):
    env, mini = tensorflow("2.21.0"), mini_tensorflow()
    wheel = mini.wheel(scratch, {"a.so": mini.package / "libtensorflow_cc.so.2"})
    package = package_folder(env)
    libraries = [
        *package.glob("libtensorflow_*.so.2"),
        *package.glob("python/*pywrap_tensorflow_[ic]*.so"),
    ]

    def check(target, cache):
        folder = {"TFREPAIR_CACHE_DIR": str(scratch / cache)}
        return measure(["tfrepair", "check", wheel, "--tensorflow", target], folder)

    print(
        "\n| check of a tiny wheel, with tensorflow-cpu 2.21.0 | First run | Later |\n|---|---|---|"
    )
    for label, target in (
        ("installed", env),
        ("as a wheel", download("tensorflow-cpu==2.21.0")),
        ("to be downloaded", "tensorflow-cpu==2.21.0"),
    ):
        first = median([check(target, f"{label}{number}") for number in range(runs)])
        later = median([check(target, f"{label}0") for _ in range(runs)])
        print(f"| {label} | {first} | {later} |", flush=True)
    listing = median([measure(["nm", "-D", *libraries]) for _ in range(runs)])
    print(f"\nnm -D on its libraries: {listing}")
    print(f"--help: {median([measure(['tfrepair', '--help']) for _ in range(runs)])}")


def cores(runs, scratch):
    """Virtual cores may be two threads of one, and then a second worker gains little."""
    work = f"{sys.executable} -c 'sum(i * i for i in range(20_000_000))'"
    alone, paired = (
        median([measure(["sh", "-c", line]) for _ in range(runs)]).wall
        for line in (work, f"{work} & {work}; wait")
    )
    print(f"\nTwo busy processes do {2 * alone / paired:.2f} times the work of one.")


def scaling(runs, scratch):
    mini, tools = mini_tensorflow(), Toolchain()

    def seconds(libraries, symbols, megabytes):
        lines = "".join(f'".globl f{n}; f{n}: ret\\n"\n' for n in range(symbols))
        (scratch / "noise").write_bytes(os.urandom(megabytes << 19).hex().encode())
        text = f'asm({lines} ".section .rodata\\n.incbin \\"{scratch}/noise\\"\\n.text");'
        file = source(scratch, text)
        library = tools.link(
            scratch / "op.so", f"-I{SOURCES}", file, compile_mini(tools, "runtime.cc")
        )
        wheel = mini.wheel(scratch, {f"demo/{n}.so": library for n in range(libraries)})
        command = ["tfrepair", "fix", wheel, "--tensorflow", mini.site, "-w", scratch / "ours"]
        return statistics.median(measure(command).wall for _ in range(runs))

    print("\n| Ten times the | Small, s | Large, s | Growth |\n|---|---|---|---|")
    for label, small, large in (
        ("libraries (100 to 1,000)", (100, 100, 0), (1000, 100, 0)),
        ("symbols (100,000 to 1,000,000)", (1, 100_000, 0), (1, 1_000_000, 0)),
        ("bytes (20 to 200 MB)", (1, 100, 20), (1, 100, 200)),
    ):
        first, second = seconds(*small), seconds(*large)
        print(f"| {label} | {first:.2f} | {second:.2f} | {second / first:.1f} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument(
        "--only", default="", help="part of a wheel's pin, or of a function's name here"
    )
    arguments = parser.parse_args()
    os.environ["PATH"] = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    os.environ["TFREPAIR_CACHE_DIR"] = str(CACHE / "tfrepair")
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # as installed by pip, both have bytecode
    print("Medians: wall s / CPU s / peak MB, of all of a command's processes.\n")
    print("| Wheel | Command | Runs | tfrepair | auditwheel | Ratio, wall / CPU | Floor, CPU s |")
    print("|---" * 7 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        for pin in WHEELS:
            if arguments.only in pin:
                compare(pin, download(pin), tensorflow(WHEELS[pin]), arguments.runs, Path(scratch))
        for case in small_ops(Path(scratch)) if arguments.only in "small" else ():
            compare(*case, arguments.runs, Path(scratch))
        for part in (sizes, cores, indexing, scaling):
            if arguments.only in part.__name__:
                part(arguments.runs, Path(scratch))


if __name__ == "__main__":
    main()
