"""The sentences of the commonest findings: what users see, and then the cause."""

from tfrepair.diagnose.exposure import Exposure, Mixing
from tfrepair.diagnose.labels import label, of_copies, theirs
from tfrepair.model import Binary, Copy, Severity
from tfrepair.model.binary import Release
from tfrepair.support.words import count

# How each system's loader reports an import that it cannot find.
_UNDEFINED = {
    "elf": "`undefined symbol`",
    "macho": "`Symbol not found`",
    "pe": "`DLL load failed`",
}
_ITS_OWN = "TensorFlow's"


def unloadable(binary: Binary, cause: str, *, certain: bool = True) -> str:
    """For an import that the loader will not find, or may not."""
    fails = "fails" if certain else "can fail"
    load = "start" if binary.executable else "load"
    return f"It {fails} to {load} with {_UNDEFINED[binary.platform.format]}: {cause}."


def exposed(binary: Binary, exposure: Exposure, releases: tuple[Release, ...], own: bool) -> str:
    """For `exposed-copy`. The copy is the library's `own`, or else a sibling's."""
    number, other = len(exposure.names), theirs(releases)
    name = label(releases, exposure.names)
    copy = f"{'its' if own else 'the bundled'} {'copy of ' * name.startswith(_ITS_OWN)}{name}"
    if exposure.mixing is Mixing.MERGED:
        return (
            "It can crash beside TensorFlow, in either order of import: macOS merges"
            f" {count(number, 'symbol')} of {copy} with {other}."
        )
    if exposure.mixing is Mixing.CAPTURING:
        return (
            f"TensorFlow can crash if this is loaded first: {count(number, 'symbol')} of {copy}"
            f" would take the place of {other}."
        )
    noun = "call" if exposure.names.isdisjoint(binary.sizes) else "reference"
    meant = f"{count(number, noun)} meant for {copy}"
    if exposure.severity is Severity.ERROR:
        return (
            "After `import tensorflow` it can crash or go wrong:"
            f" {meant} {'goes' if number == 1 else 'go'} to {other}."
        )
    return (
        "It works beside this TensorFlow, but can crash beside a build that shows its symbols to"
        f" later imports: {meant} would go to {other}."
    )


def split(copies: list[Copy], here: bool) -> str:
    """For `split-runtime`. Unless it applies `here`, this TensorFlow replaces the copy."""
    cause = f"its own copy of {of_copies(copies)}, and exchanges objects with TensorFlow's"
    if here:
        return f"It can crash or silently corrupt data: it runs {cause}."
    return (
        "It can crash or silently corrupt data beside a build of TensorFlow that keeps its symbols"
        f" private: there it runs {cause}."
    )
