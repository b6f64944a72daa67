"""How shared libraries are named."""

import re

# The end of a shared library's file name, on any system.
LIBRARY_NAME = re.compile(r"\.(?:so(?:\.\d+)*|dylib|dll|pyd)$", re.IGNORECASE)
# auditwheel puts eight digits of the content's hash before the first dot of a library that it
# bundles, so one library has one name in every wheel.
BUNDLED_HASH = re.compile(r"-[0-9a-f]{8}(?=\.|$)")
EXTENSION_MODULE = re.compile(r"\.(?:cpython-|abi3\.)")
# The stubs through which a repaired package asks for its own libraries.
STUB_FOLDER, STUB_PREFIX = "tfrepair.links", "tfrepair-"
# Where auditwheel and delocate put the libraries that they bundle.
_BUNDLED_FOLDER = re.compile(r"\.(?:libs|dylibs)/[^/]+$")


def is_bundled(member: str) -> bool:
    """Return whether a bundler put it in the wheel, so that the project's build did not make it."""
    return bool(BUNDLED_HASH.search(member.rpartition("/")[2]) or _BUNDLED_FOLDER.search(member))
