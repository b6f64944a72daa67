"""Installing as much of a package in a scratch folder as comparing it with others reads."""

from pathlib import Path

from tfrepair import formats
from tfrepair.packages.installed import Installed
from tfrepair.packages.package import Package


def unpack(package: Package, site: Path, home: Path) -> Installed:
    """Put its libraries and Python files in `site`, as pip would in `home`. They are yet unread."""
    written = []
    for name, member in package.members.items():
        path = package.installed_path(name)
        if path and (
            name.endswith((".py", ".pth")) or member.head(formats.HEAD).startswith(b"\x7fELF")
        ):
            (site / path).parent.mkdir(parents=True, exist_ok=True)
            (site / path).unlink(missing_ok=True)
            member.extract(site / path)
            written.append(path)
    lines = tuple(map(str, package.requirements))
    return Installed(package.name, package.version, site, None, lines, tuple(written), home)
