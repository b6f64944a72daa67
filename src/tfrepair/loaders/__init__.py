"""Models of each system's loader: which library a dependency or a symbol resolves to."""

from collections.abc import Sequence
from importlib import import_module

from tfrepair.hosts.catalog import Catalog
from tfrepair.loaders.base import Loader
from tfrepair.model import Binary


def loader_for(binaries: Sequence[Binary], catalog: Catalog) -> Loader:
    """Each format has a module of its name here, with its class as `LOADER`."""
    loader: type[Loader] = import_module(f"{__name__}.{catalog.target.platform.format}").LOADER
    return loader(binaries, catalog)
