"""The `grafted-tensorflow` and `grafted-host` findings: a host's libraries, bundled in a wheel."""

from collections.abc import Sequence

from tfrepair.diagnose.case import Case, Facts
from tfrepair.facts.libraries import is_bundled
from tfrepair.facts.profiles import Profile
from tfrepair.facts.tensorflow import ENGINE_FILE, PACKAGE, library_role, registers_op
from tfrepair.hosts.target import Target
from tfrepair.loader import rules_for
from tfrepair.loader.layout import Layout
from tfrepair.model import Binary, Edit, Finding, Policy, Severity


def extends(binaries: Sequence[Binary], profile: Profile) -> bool:
    """Return whether the package's own libraries define ops, which only the installed host runs."""
    own = (binary for binary in binaries if not profile.role(binary.member))
    return any(profile.is_op_definition(name) for binary in own for name in binary.imports)


def grafted(
    binaries: Sequence[Binary], facts: Facts, target: Target, policy: Policy
) -> list[Binary]:
    """Return the libraries to remove, so that the package runs inside the installed host."""
    if target.is_tensorflow:
        return [
            b
            for b in _of_tensorflow(binaries, facts)
            if not policy.ignores(_code(target), b.member)
        ]
    profile = target.profile
    copies = [
        binary
        for binary in binaries
        if profile.role(binary.member) and (profile.is_known or is_bundled(binary.member))
        if not (binary.executable or policy.ignores(_code(target), binary.member))
    ]
    if not copies:
        return []
    # What was bundled for them goes too, unless the rest needs it and the host has none.
    loader = Layout(binaries, rules_for(target.platform.format, facts.libc))
    brought = {b for copy in copies for b in loader.scopes[copy].siblings if is_bundled(b.member)}
    brought = {b for b in brought if not policy.ignores(_code(target), b.member)}
    gone = {*copies, *(binary for binary in brought if target.library_for(binary.member))}
    staying = [binary for binary in loader.binaries if binary not in gone | brought]
    for user in staying:
        needed = filter(None, (loader.sibling(user, name) for name in user.needed))
        staying += [b for b in needed if b not in gone and b not in staying]
    return [binary for binary in loader.binaries if binary not in staying]


def _of_tensorflow(binaries: Sequence[Binary], facts: Facts) -> list[Binary]:
    """A wheel that only embeds TensorFlow's C library as its own engine must keep it."""
    bundled = [binary for binary in binaries if library_role(binary.file_name)]
    if not bundled or any((binary.path or "").startswith(f"{PACKAGE}/") for binary in bundled):
        return []
    if any(ENGINE_FILE.match(binary.file_name) for binary in binaries):
        return []
    others = (binary for binary in binaries if binary not in bundled)
    has_ops = any(registers_op(name) for binary in others for name in binary.imports)
    return bundled if has_ops or facts.requires_tensorflow else []


def _code(target: Target) -> str:
    return "grafted-tensorflow" if target.is_tensorflow else "grafted-host"


def plan_removal(case: Case, bundled: Sequence[Binary]) -> None:
    """Report each grafted library, and plan to remove it."""
    for binary in bundled:
        case.report(_finding(case, binary))
        case.result.edits[binary.member] = Edit(remove=True)


def _finding(case: Case, binary: Binary) -> Finding:
    host, repair = case.host, f"remove it, and link the installed {case.host}"
    if case.target.is_tensorflow:
        message = (
            "The wheel's ops go missing: they register with this second TensorFlow, and the"
            " installed one never sees them."
        )
        advice = case.advice.system.unbundle
        return Finding("grafted-tensorflow", Severity.ERROR, binary.member, message, repair, advice)
    message = (
        f"The wheel silently goes wrong: it runs on this second {host}, which shares no state with"
        " the installed one."
    )
    if not case.target.claims(binary.member):
        message = f"It is in the wheel only because a bundled library of {host}'s links it."
    advice = f"let tfrepair run the bundler, or exclude {host}'s libraries from it"
    return Finding("grafted-host", Severity.ERROR, binary.member, message, repair, advice)
