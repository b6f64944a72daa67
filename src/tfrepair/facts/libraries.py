"""How shared libraries are named."""

import re

# The end of a shared library's file name, on any system.
LIBRARY_NAME = re.compile(r"\.(?:so(?:\.\d+)*|dylib|dll|pyd)$", re.IGNORECASE)
# auditwheel puts eight digits of the content's hash before the first dot of a library that it
# bundles, so one library has one name in every wheel.
BUNDLED_HASH = re.compile(r"-[0-9a-f]{8}(?=\.|$)")
EXTENSION_MODULE = re.compile(r"\.(?:cpython-|abi3\.)")
# A library that imports one of these can find a symbol or a file by a string.
LOOKUP_FUNCTIONS = frozenset(("dlsym", "dlvsym", "dlopen", "dlmopen"))
# So can Python that has one of these words, through cffi, ctypes or numpy.ctypeslib.
FOREIGN_CALLS = frozenset(("cdef", "dlopen", "CDLL", "PyDLL", "cdll", "pydll", "ctypeslib"))
LISTS_FOLDERS = re.compile(
    r"^(?:opendir|scandir|glob|n?ftw|fts_open)(?:64)?$|^g_dir_open$|directory_iterator|^_ZNK?4QDir"
)
# Dependencies that are not the project's own, and so cannot be its wrapper around those.
NO_WRAPPER = re.compile(
    r"^(?:lib(?:c|m|dl|rt|pthread|gcc_s|stdc\+\+)\.so|ld-linux|/usr/lib/)|tensorflow|-[0-9a-f]{8}\."
)
