"""The sentences of the commonest findings: what users see, and then the cause."""

from tfrepair.diagnose.exposure import Exposure, Mixing
from tfrepair.diagnose.labels import label, of_copies, theirs
from tfrepair.hosts.target import Target
from tfrepair.model import Binary, Copy, Severity
from tfrepair.model.binary import Release
from tfrepair.support.words import count

# How each system's loader reports an import that it cannot find.
_UNDEFINED = {
    "elf": "`undefined symbol`",
    "macho": "`Symbol not found`",
    "pe": "`DLL load failed`",
}


def unloadable(binary: Binary, cause: str, *, certain: bool = True) -> str:
    """For an import that the loader will not find, or may not."""
    fails = "fails" if certain else "can fail"
    load = "start" if binary.executable else "load"
    return f"It {fails} to {load} with {_UNDEFINED[binary.platform.format]}: {cause}."


def exposed(
    target: Target, binary: Binary, exposure: Exposure, releases: tuple[Release, ...], own: bool
) -> str:
    """For `exposed-copy`. The copy is the library's `own`, or else a sibling's."""
    number, other = len(exposure.names), theirs(target, releases)
    name, host = label(releases, exposure.names), target.host
    copy = f"{'its' if own else 'the bundled'} {'copy of ' * name.startswith(host)}{name}"
    if exposure.mixing is Mixing.MERGED:
        return (
            f"It can crash beside {host}, in either order of import: macOS merges"
            f" {count(number, 'symbol')} of {copy} with {other}."
        )
    if exposure.mixing is Mixing.CAPTURING:
        return (
            f"{host} can crash if this is loaded first: {count(number, 'symbol')} of {copy}"
            f" would take the place of {other}."
        )
    noun = "call" if exposure.names.isdisjoint(binary.sizes) else "reference"
    meant = f"{count(number, noun)} meant for {copy}"
    if exposure.severity is Severity.ERROR:
        return (
            f"After {importing(target)} it can crash or go wrong:"
            f" {meant} {'goes' if number == 1 else 'go'} to {other}."
        )
    return (
        f"It works beside this {host}, but can crash beside a build that shows its symbols to"
        f" later imports: {meant} would go to {other}."
    )


def importing(target: Target) -> str:
    """Return what loads the host, to follow "after"."""
    module = target.profile.module
    return f"`import {module}`" if module else f"{target.host} is loaded"


def split(copies: list[Copy], host: str, *, here: bool) -> str:
    """For `split-runtime`. Unless it applies `here`, this host replaces the copy."""
    cause = f"its own copy of {of_copies(copies)}, and exchanges objects with {host}'s"
    if here:
        return f"It can crash or silently corrupt data: it runs {cause}."
    return (
        f"It can crash or silently corrupt data beside a build of {host} that keeps its symbols"
        f" private: there it runs {cause}."
    )
