"""One library's way from its plan to its new bytes: prove, then write."""

import gc
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tfrepair import formats
from tfrepair.model import Edit, Outcome, Platform


def carry_out(file: Path, platform: Platform, edit: Edit, debug_files: Sequence[Path]) -> Outcome:
    """Edit a scratch file in place, or raise UnsafeRepair."""
    handler = formats.handler(platform.format)
    if not edit.share:
        return Outcome(notes=handler.apply(file, platform.arch, edit))
    # The disassembler is slow to import, and most wheels do not need it.
    from tfrepair.prove.stage import prove_share

    if platform.format == "pe":
        gc.collect()  # workers do not by themselves, and an earlier library's image holds cycles
    with formats.mapped(file) as data:
        relinking, notes = prove_share(handler.image(data, platform.arch, debug_files), edit.share)
    notes += handler.apply(file, platform.arch, replace(edit, relinking=relinking))
    return Outcome(tuple(relinking.retired.values()), relinking.count, notes)
