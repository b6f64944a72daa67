"""Each system's lookup rules: which library a dependency or a symbol resolves to.

A loader answers questions. It makes no finding and plans no edit.
"""

from collections.abc import Sequence

from tfrepair.facts.libc import Libc
from tfrepair.hosts.catalog import Catalog
from tfrepair.loader.base import Loader
from tfrepair.loader.elf import ElfLoader, MuslLoader, OldGlibcLoader
from tfrepair.loader.macho import MachOLoader
from tfrepair.loader.pe import PeLoader
from tfrepair.model import Binary

_LINUX = {Libc.GLIBC: ElfLoader, Libc.OLD_GLIBC: OldGlibcLoader, Libc.MUSL: MuslLoader}
_OTHERS: dict[str, type[Loader]] = {"macho": MachOLoader, "pe": PeLoader}


def loader_for(binaries: Sequence[Binary], catalog: Catalog, libc: Libc = Libc.GLIBC) -> Loader:
    """Return the rules of the target's system, applied to these libraries."""
    system = catalog.target.platform.format
    return (_LINUX[libc] if system == "elf" else _OTHERS[system])(binaries, catalog)
