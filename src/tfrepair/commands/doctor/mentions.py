"""Names that a cure would take away, and that installed Python may ask the loader for.

A passing script shows only what it ran. Nothing is parsed, and a sign only ever refuses a cure.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from packaging.utils import canonicalize_name

from tfrepair.commands.common.results import Change
from tfrepair.packages.installed import Installed
from tfrepair.packages.openings import FOREIGN_CALLS, PYTHON_FILES
from tfrepair.support.patterns import regex
from tfrepair.symbols.names import is_cxx

_ATTRIBUTE = regex(rb"\.(\w+)")
_QUOTED = regex(rb"""["']([\w.+-]+)(?=["'])""")


def asked_for(
    package: Installed, changes: Sequence[Change], installed: Iterable[Installed]
) -> str | None:
    """Return why not, if the package or one that requires it uses ctypes and spells such a name."""
    exports = {name for change in changes for name in change.withdrawn if not is_cxx(name)}
    sonames = {x.before.name for x in changes if x.after and x.after.name != x.before.name}
    taken = {name.encode(errors="replace") for name in (*exports, *sonames) if name}
    for user in installed if taken else ():
        if package.key in (user.key, *(canonicalize_name(x.name) for x in user.requirements)):
            for path, text in _foreign_callers(user):
                if found := taken.intersection((*_ATTRIBUTE.findall(text), *_QUOTED.findall(text))):
                    return f"{path} uses ctypes or cffi, and may look up {min(found).decode()}"
    return None


def _foreign_callers(package: Installed) -> Iterator[tuple[str, bytes]]:
    for path in package.files():
        if path.endswith(PYTHON_FILES) and "__pycache__" not in path:
            with suppress(OSError):
                text = (package.site / path).read_bytes()
                yield from [(path, text)] * any(word in text for word in FOREIGN_CALLS)
