"""How shared libraries are named."""

import re
from functools import lru_cache

from tfrepair.support.patterns import regex

# The end of a shared library's file name, on any system.
LIBRARY_NAME = regex(r"\.(?:so(?:\.\d+)*|dylib|dll|pyd)$", re.IGNORECASE)
# auditwheel puts eight digits of the content's hash before the first dot of a library that it
# bundles, so one library has one name in every wheel.
BUNDLED_HASH = regex(r"-[0-9a-f]{8}(?=\.|$)")
EXTENSION_MODULE = regex(r"\.(?:cpython-|abi3\.)")
# The stubs through which a repaired package asks for its own libraries.
STUB_FOLDER, STUB_PREFIX = "tfrepair.links", "tfrepair-"
# Where auditwheel and delocate put the libraries that they bundle.
_BUNDLED_FOLDER = regex(r"\.(?:libs|dylibs)/[^/]+$")

# delvewheel's hash is longer than auditwheel's, and a library may have been bundled twice.
_LAST_HASH = regex(r"-[0-9a-f]{8,}(?=\.)")
_HASHES = regex(r"(?:-[0-9a-f]{8,})+$")
# Besides the C and C++ runtime: what the manylinux policies allow, a GPU's driver, and the common
# parts of Windows. A machine has these itself, so linking one is no sign of a package.
OF_THE_MACHINE = regex(
    r"lib(?:z|expat|X11|Xext|Xrender|ICE|SM|GL|(?:glib|gobject|gthread)-2\.0|cuda|nvidia-\w+)\.so"
    r"|(?:(?:user|gdi|shell|ole|oleaut|ws2_|wsock|crypt|secur|wldap|opengl|comdlg|comctl|imm)32"
    r"|bcrypt\w*|ncrypt|dbghelp|shlwapi|psapi|iphlpapi|userenv|rpcrt4|version|winmm|winhttp|wininet"
    r"|mswsock|normaliz|setupapi|dxgi|d3d\d+|nvcuda|vcomp\d+|concrt\d+)\.dll"
)


def is_bundled(member: str) -> bool:
    """Return whether a bundler put it in the wheel, so that the project's build did not make it."""
    return bool(BUNDLED_HASH.search(member.rpartition("/")[2]) or _BUNDLED_FOLDER.search(member))


def unhashed(file_name: str) -> str:
    """Return the name that a library had before the last bundler renamed it."""
    return _LAST_HASH.sub("", file_name, count=1)


@lru_cache(maxsize=1 << 12)
def library_stem(path: str) -> str:
    """Return what stays of a library's name on each system and in each release: `c10`."""
    return _HASHES.sub("", path.rpartition("/")[2].partition(".")[0]).removeprefix("lib")
