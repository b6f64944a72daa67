"""Each system's lookup rules: which library a dependency or a symbol resolves to.

A loader answers questions. It makes no finding and plans no edit.
"""

from collections.abc import Sequence

from tfrepair.hosts.catalog import Catalog
from tfrepair.loaders.base import Loader
from tfrepair.loaders.elf import ElfLoader
from tfrepair.loaders.macho import MachOLoader
from tfrepair.loaders.pe import PeLoader
from tfrepair.model import Binary

_LOADERS: dict[str, type[Loader]] = {"elf": ElfLoader, "macho": MachOLoader, "pe": PeLoader}


def loader_for(binaries: Sequence[Binary], catalog: Catalog) -> Loader:
    """Return the rules of the target's system, applied to these libraries."""
    return _LOADERS[catalog.target.platform.format](binaries, catalog)
