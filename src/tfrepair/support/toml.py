"""Reading a TOML file, with each failure as one line."""

import sys
from pathlib import Path
from typing import Any

from tfrepair.support.errors import TfrepairError, describe


def read_toml(path: Path) -> dict[str, Any]:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib

    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise TfrepairError(describe(error)) from None
    except UnicodeDecodeError:
        raise TfrepairError(f"{path}: not UTF-8, which TOML requires") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise TfrepairError(f"{path}: not valid TOML: {error}") from None


def look_up(document: object, *keys: str) -> object:
    """The value under these nested keys, or None."""
    for key in keys:
        document = document.get(key) if isinstance(document, dict) else None
    return document
