"""The `grafted-tensorflow` finding: TensorFlow's own libraries, bundled into a wheel."""

from collections.abc import Sequence

from tfrepair.diagnose.case import Case, Facts
from tfrepair.facts.tensorflow import ENGINE_FILE, PACKAGE, library_role, registers_op
from tfrepair.model import Binary, Edit, Finding, Severity


def grafted(binaries: Sequence[Binary], facts: Facts) -> list[Binary]:
    """Return the TensorFlow libraries in a wheel that means to run inside the installed one.

    A wheel that only embeds TensorFlow's C library as its own engine must keep it.
    """
    bundled = [binary for binary in binaries if library_role(binary.file_name)]
    if not bundled or any((binary.path or "").startswith(f"{PACKAGE}/") for binary in bundled):
        return []
    if any(ENGINE_FILE.match(binary.file_name) for binary in binaries):
        return []
    others = (binary for binary in binaries if binary not in bundled)
    extends = any(registers_op(name) for binary in others for name in binary.imports)
    return bundled if extends or facts.requires_tensorflow else []


def plan_removal(case: Case, bundled: Sequence[Binary]) -> None:
    """Report each grafted library, and plan to remove it."""
    for binary in bundled:
        finding = Finding(
            "grafted-tensorflow",
            Severity.ERROR,
            binary.member,
            "The wheel's ops go missing: they register with this second TensorFlow, and the"
            " installed one never sees them.",
            repair="remove it, and link the installed TensorFlow",
            at_source=case.advice.system.unbundle,
        )
        if case.report(finding):
            case.result.edits[binary.member] = Edit(remove=True)
