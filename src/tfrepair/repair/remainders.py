"""The rest of an embedded library, of which a rival has only some of the names.

Another package, or Python itself, may put a whole copy of that library in the global scope. If only
the rival's names were isolated, the package would then run half of each copy.
"""

import re

from tfrepair.diagnose.case import Draft
from tfrepair.facts.tensorflow import PLUGIN_ENTRY_POINTS
from tfrepair.model import NO_NAMES, Binary, Component, Names
from tfrepair.symbols.components import classify
from tfrepair.symbols.names import is_cxx, scope


def remainder(case: Draft, holder: Binary, duplicates: Names) -> Names:
    """Return its other exports that may belong to the same third-party libraries as these.

    A C name shows no library, so with one C duplicate every C function and variable counts.
    """
    if not duplicates or case.rules.two_level or holder.executable:
        return NO_NAMES
    others = holder.exports - duplicates
    outermost = {scope(name)[:1] for name in duplicates if is_cxx(name)} - {()}
    mentions = re.compile("|".join(re.escape(outer) for (outer,) in outermost)).search
    mentioning = filter(mentions, others) if outermost else ()
    found = {name for name in mentioning if scope(name)[:1] in outermost}
    if not all(map(is_cxx, duplicates)):
        # A weak definition is there to be replaced.
        plain = {name for name in others if name[:1] != "_"}  # the rest is the toolchain's
        found.update(name for name in plain - holder.weak if not name.startswith("Py"))
    found -= PLUGIN_ENTRY_POINTS
    return frozenset(name for name in found if classify(name, NO_NAMES) is Component.OTHER)


def to_bind(case: Draft, remainders: dict[Binary, Names]) -> Names:
    """Return the names of these remainders that are to be bound inside the package.

    One that the C library has is left to the loader: that definition wins today. So is a variable
    of a library that programs can link, since a program may hold it by a copy relocation.
    """
    found: set[str] = set()
    for names in remainders.values():
        plain = frozenset(name for name in names if not is_cxx(name))
        found |= names - plain | case.facts.system.lacks(plain)
    for binary in case.binaries:
        if binary.is_linkable:
            found.difference_update(binary.exports.intersection(binary.sizes))
    return frozenset(found)
