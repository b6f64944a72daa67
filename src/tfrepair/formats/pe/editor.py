"""Applying an edit to a PE file."""

from pathlib import Path

from tfrepair.formats.pe.export_table import ExportTable
from tfrepair.formats.pe.extension import Extension
from tfrepair.formats.pe.file import PeFile
from tfrepair.formats.pe.import_writer import ImportWriter
from tfrepair.formats.pe.imports import read_imports
from tfrepair.model import NO_NAMES, Edit
from tfrepair.support.errors import UnsafeRepair

_UNSIGNED = "its Authenticode signature no longer applied and was removed: sign it again"


def apply(file: Path, arch: str, edit: Edit) -> tuple[str, ...]:
    if edit.hide or edit.protect or edit.rename or edit.guard or edit.rpaths:
        raise UnsafeRepair("a Windows library can only be shared or have its imports repointed")
    pe = PeFile(bytearray(file.read_bytes()))
    dependencies = read_imports(pe)
    extension = Extension(pe, edit.relinking.marks if edit.relinking else NO_NAMES)
    imports = ImportWriter(extension, dependencies, edit)
    if edit.share and edit.relinking:
        # The disassembler is slow to import, and most wheels do not need it.
        from tfrepair.formats.pe.relinker import relink

        relink(pe, imports, edit.relinking, edit.rebind)
        ExportTable(pe).remove(edit.share.exported)
    else:
        imports.finish()
    file.write_bytes(extension.finish())
    return (_UNSIGNED,) if extension.was_signed else ()
