"""One library's way from its plan to its new bytes: prove, write, and scan again."""

import gc
import os
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

import deflate

from tfrepair import formats
from tfrepair.model import Edit, Outcome, Platform
from tfrepair.support.errors import UnsafeRepair
from tfrepair.support.heap import keep_heap_small, trim_heap


def carry_out(file: Path, platform: Platform, edit: Edit, debug_files: Sequence[Path]) -> Outcome:
    """Edit a scratch file in place, or raise UnsafeRepair."""
    handler, arch = formats.handler(platform.format), platform.arch
    if not edit.share:
        return Outcome(notes=handler.apply(file, arch, edit))
    # The disassembler is slow to import, and most wheels do not need it.
    from tfrepair.prove.proof import prove
    from tfrepair.prove.rescan import rescan

    gc.collect(0)  # workers do not by themselves, and an earlier refusal holds cycles
    keep_heap_small()
    trim_heap()
    with _content(file) as data:
        proof = prove(handler.image(data, arch, debug_files), edit.share)
    trim_heap()
    finished = edit.keeping(proof.outcome.kept)._replace(relinking=proof.relinking)
    notes = handler.apply(file, arch, finished)
    outcome = proof.outcome._replace(notes=(*proof.outcome.notes, *notes))
    with _content(file) as data:
        written = handler.image(data, arch, debug_files)
        rescan(written, proof.claim)
        if not proof.shrinking:
            return outcome
        removal, claim = proof.shrinking
        try:
            rescan(written, claim)
        except UnsafeRepair as doubt:
            return outcome._replace(notes=(*outcome.notes, f"not shrunk: {doubt.reason}"))
    before = _compressed_size(file)
    handler.shrink(file, arch, removal)
    return outcome._replace(saved=max(before - _compressed_size(file), 0))


def _content(file: Path) -> AbstractContextManager[formats.Data]:
    """An image keeps views of it, and Windows cannot replace a file that is still mapped."""
    return nullcontext(file.read_bytes()) if os.name == "nt" else formats.mapped(file)


def _compressed_size(file: Path) -> int:
    with formats.mapped(file) as data:
        return len(deflate.deflate_compress(data))
