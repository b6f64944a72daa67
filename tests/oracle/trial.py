"""Repairing one build through the public API, and judging the proof that the repair made."""

import pickle
import tempfile
import zipfile
from collections import Counter
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from unittest import mock

from tests.differential import product
from tests.oracle.builds import RealBuild, target
from tests.oracle.placement import placement
from tests.oracle.verdict import Comparison
from tests.support.cache import CACHE
from tests.support.command import findings
from tests.support.wheels import wheel_files, write_zip


@dataclass(frozen=True)
class Result:
    format = "real"

    seed: int
    traits: tuple
    groups: tuple
    verdict: str  # right, refused, wrong or unbuilt
    kind: str = ""  # a right one's assurance, or the first reason
    detail: str = ""
    decisions: Counter = field(default_factory=Counter)
    compared = 0
    missed = ()
    way_out = ""


def repair(build, folder):
    """Return the report's entry for the wheel, and the last plan and proof if there was one."""
    tfrepair, kept = product.tfrepair(), folder / "proof.pickle"
    prove = tfrepair.prove.proof.prove

    def keeping(image, share):  # the workers are forked, so they call this
        kept.write_bytes(pickle.dumps((share, proof := prove(image, share))))
        return proof

    tag = f"py3-none-manylinux_2_28_{build.arch}"
    files = wheel_files({"demo/_op.so": folder / "_op.so"}, tag=tag)
    wheel = write_zip(folder / f"demo-1.0-{tag}.whl", files, zipfile.ZIP_STORED)
    with mock.patch.object(tfrepair.prove.proof, "prove", keeping):
        report = tfrepair.fix(
            wheel,
            tensorflow=str(target(build.arch)),
            debug_files=[*map(str, build.debug_files(folder))],
            wheel_dir=str(folder / "wheelhouse"),
            jobs=1,
            search=False,
            shrink=build.seed % 3 == 0,
            compression=0,
        )
    return report["wheels"][0], kept.exists() and pickle.loads(kept.read_bytes())


def try_seed(seed, projects=None, keep=None):
    build = RealBuild(seed, projects)
    facts = (seed, build.traits, build.groups)
    with nullcontext(keep) if keep else tempfile.TemporaryDirectory(prefix="oracle-") as scratch:
        (folder := Path(scratch)).mkdir(parents=True, exist_ok=True)
        try:
            own = build.link(folder)
        except AssertionError as error:
            return Result(*facts, "unbuilt", str(error).strip().splitlines()[-1], str(error))
        result, proved = repair(build, folder)
        if result["status"] == "refused":
            errors = [f for f in findings(result, "remaining") if f["severity"] == "error"]
            errors.sort(key=lambda finding: finding["code"] != "repair-refused")
            lines = [f"{f['message']} {f['evidence']} [{f['at_source']}]" for f in errors]
            return Result(*facts, "refused", errors[0]["message"], "\n".join(lines))
        if result["status"] != "repaired" or not proved:
            return Result(*facts, "wrong", f"{result['status']}: {result['error']}")
        placed = placement(folder, build.linking.linker, CACHE)
        found = Comparison(folder / "unstripped.so", build.arch, placed, own, *proved)
    if found.wrong:
        return Result(*facts, "wrong", found.wrong[0], "\n".join(found.wrong), found.counts)
    return Result(*facts, "right", result["changes"][0]["assurance"], "", found.counts)
