"""How shared libraries are named."""

import re

# The end of a shared library's file name, on any system.
LIBRARY_NAME = re.compile(r"\.(?:so(?:\.\d+)*|dylib|dll|pyd)$", re.IGNORECASE)
