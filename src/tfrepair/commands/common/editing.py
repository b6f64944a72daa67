"""One library's way from its plan to its new bytes: prove, write, and scan again."""

import gc
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tfrepair import formats
from tfrepair.model import Edit, Outcome, Platform


def carry_out(file: Path, platform: Platform, edit: Edit, debug_files: Sequence[Path]) -> Outcome:
    """Edit a scratch file in place, or raise UnsafeRepair."""
    handler, arch = formats.handler(platform.format), platform.arch
    if not edit.share:
        return Outcome(notes=handler.apply(file, arch, edit))
    # The disassembler is slow to import, and most wheels do not need it.
    from tfrepair.prove.proof import prove
    from tfrepair.prove.rescan import rescan

    gc.collect()  # workers do not by themselves, and an earlier library's proof holds cycles
    with formats.mapped(file) as data:
        proof = prove(handler.image(data, arch, debug_files), edit.share)
    finished = replace(edit.keeping(proof.outcome.kept), relinking=proof.relinking)
    notes = handler.apply(file, arch, finished)
    with formats.mapped(file) as data:
        rescan(handler.image(data, arch, debug_files), proof.claim)
    return replace(proof.outcome, notes=(*proof.outcome.notes, *notes))
