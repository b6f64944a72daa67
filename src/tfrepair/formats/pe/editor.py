"""Applying an edit to a PE file."""

import gc
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tfrepair.formats.pe.extension import Extension
from tfrepair.formats.pe.file import PeFile
from tfrepair.formats.pe.import_writer import ImportWriter
from tfrepair.formats.pe.imports import read_imports
from tfrepair.model import NO_NAMES, Edit, Outcome
from tfrepair.support.errors import UnsafeRepair

_UNSIGNED = "its Authenticode signature no longer applied and was removed: sign it again"


def apply(file: Path, arch: str, edit: Edit, debug_files: Sequence[Path]) -> Outcome:
    if edit.hide or edit.protect or edit.rename or edit.guard or edit.rpaths:
        raise UnsafeRepair("a Windows library can only be shared or have its imports repointed")
    pe = PeFile(bytearray(file.read_bytes()))
    dependencies = read_imports(pe)
    if edit.share:
        # The disassembler is slow to import, and most wheels do not need it.
        from tfrepair.formats.pe.relinker import Relinker

        gc.collect()  # workers do not by themselves, and an earlier library's image holds cycles
        relinker = Relinker(pe, dependencies, edit.share, debug_files)
        extension = Extension(pe, relinker.decision.marks)
        relinker.write(ImportWriter(extension, dependencies, edit), edit.rebind)
        outcome = relinker.decision.outcome
    else:
        extension, outcome = Extension(pe, NO_NAMES), Outcome()
        ImportWriter(extension, dependencies, edit).finish()
    file.write_bytes(extension.finish())
    return replace(outcome, notes=(*outcome.notes, _UNSIGNED)) if extension.was_signed else outcome
