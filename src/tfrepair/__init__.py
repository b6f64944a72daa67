"""Repair wheels whose embedded protobuf or TensorFlow objects collide with TensorFlow's own.

The functions return what `--json` prints. They are imported on first use, which keeps
`tfrepair --help` quick.
"""

from typing import TYPE_CHECKING

from tfrepair.support.errors import TfrepairError
from tfrepair.version import __version__

if TYPE_CHECKING:
    from tfrepair.api import check, diff, doctor, find_symbol, fix, json_schema, save_report, verify

__all__ = [
    "TfrepairError",
    "__version__",
    "check",
    "diff",
    "doctor",
    "find_symbol",
    "fix",
    "json_schema",
    "save_report",
    "verify",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from tfrepair import api

        return getattr(api, name)

    def __dir__() -> list[str]:
        return __all__
