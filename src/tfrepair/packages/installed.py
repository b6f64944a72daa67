"""Installed packages, known from their metadata and files. Nothing here imports them."""

from __future__ import annotations

import csv
import os
import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.tags import Tag
from packaging.utils import canonicalize_name

from tfrepair import formats
from tfrepair.facts.libc import Libc, running_libc
from tfrepair.facts.tensorflow import PACKAGE, library_role
from tfrepair.formats.elf.linkage import LibraryFile, read_library_file
from tfrepair.model import Platform
from tfrepair.packages.editable import is_editable, source_tree
from tfrepair.packages.openings import PYTHON_FILES
from tfrepair.packages.package import File, Package, PlainFile
from tfrepair.packages.preloads import Preload, may_preload, preloads_in
from tfrepair.packages.python_imports import ever_imported
from tfrepair.support.errors import InputError, describe
from tfrepair.support.patterns import regex

# Files of these kinds are most of an environment, and no loader is ever given one.
_NOT_CODE = (
    *(".py", ".pyc", ".pyi", ".pyx", ".pxd", ".h", ".hpp", ".hh", ".cuh", ".inc", ".c", ".cc"),
    *(".cpp", ".cu", ".td", ".proto", ".a", ".json", ".txt", ".md", ".rst", ".csv", ".yaml"),
    *(".yml", ".toml", ".xml", ".html", ".js", ".css", ".map", ".png", ".jpg", ".svg", ".ttf"),
    *(".gz", ".npy", ".npz", ".mo", ".qm", ".qml", ".cmake", ".typed"),
)
_NEVER_IMPORTED = regex(r"/(?:tests?|examples?|benchmarks?)/")
_FIELD = regex(r"^(Name|Version|Requires-Dist): *(.*?)\s*$", re.MULTILINE | re.IGNORECASE)
_PROJECT = regex(r"[\w.-]+")
_LOADING = regex(r"__init__|load|lib|ffi|ctypes|dl[lo]|native|bind|ext|wrap|base|core|backend")
_NEAR_TOP = 2  # folders, as in tvm/_ffi/base.py
_USUAL_BYTES = 1 << 16  # a larger buffer is mapped anew for each file
_SOURCE_BYTES = 1 << 20  # a longer Python file is generated


@dataclass(frozen=True, eq=False)
class Installed(Package):
    """Members are paths relative to `site`."""

    name: str
    version: str
    site: Path
    info: Path | None = None  # its metadata folder, if it has one
    requirement_lines: tuple[str, ...] = ()
    listed: tuple[str, ...] | None = None  # its members, if no metadata lists them
    home: Path | None = None  # where it would be installed, if `site` is only a scratch folder
    libraries: tuple[str, ...] = ()  # its native files, of any system
    elf_files: Mapping[str, LibraryFile] = field(default_factory=dict)  # those that are ELF
    links: Mapping[str, str] = field(default_factory=dict)  # symbolic links to those
    loading_code: tuple[str, ...] = ()  # the Python files that may have a part in loading those
    preloads: tuple[Preload, ...] = ()
    tops: frozenset[str] = frozenset()  # the names by which it is imported
    error: str | None = None  # why some library cannot be read
    unread: tuple[str, ...] = ()  # native files that cannot be, whatever they are called
    tags: frozenset[Tag] = frozenset()
    gone: frozenset[str] = frozenset()  # members that a planned cure removes
    is_editable: bool = False
    checked_out: tuple[str, ...] = ()  # its modules, if `site` is the tree that it is developed in

    def __str__(self) -> str:
        return f"{self.name} {self.version}".strip()

    @property
    def path(self) -> Path:
        return self.info or self.site

    @property
    def is_package(self) -> bool:
        """False for what only stands for the system's libraries, or for Python's."""
        return self.info is not None or self.listed is not None

    @cached_property
    def is_tensorflow(self) -> bool:
        return any(
            m.startswith(f"{PACKAGE}/") and library_role(m) for m in (*self.libraries, *self.unread)
        )

    @property
    def libc(self) -> Libc:
        """It has to work with this machine's loader, whatever its tag promised."""
        return running_libc()

    @cached_property
    def members(self) -> Mapping[str, File]:
        """Its libraries, which lie elsewhere once they have been edited, and its Python files."""
        python = (m for m in self.files() if m.endswith(PYTHON_FILES) and "__pycache__/" not in m)
        files = {
            member: self.site / member for member in (*filter(self.has, python), *self.libraries)
        }
        files |= {member: found.file for member, found in self.elf_files.items()}
        return {member: PlainFile(member, file) for member, file in files.items()}

    def place_of(self, member: str) -> str:
        """Return the path by which the loader knows a member."""
        return os.path.normpath(os.path.join(self.home or self.site, member))  # noqa: PTH118

    @cached_property
    def requires(self) -> set[str]:
        """The keys of the packages that it always installs."""
        always = (line for line in self.requirement_lines if "extra" not in line.partition(";")[2])
        names = map(_PROJECT.match, always)
        return {canonicalize_name(name[0]) for name in names if name}

    @property
    def is_from_index(self) -> bool:
        """Whether its name and version would download the same files (PEP 610, PEP 440)."""
        direct = self.info is None or (self.info / "direct_url.json").exists()
        return not direct and "+" not in self.version

    @cached_property
    def requirements(self) -> tuple[Requirement, ...]:
        """Those that are valid."""
        found = []
        for line in self.requirement_lines:
            with suppress(InvalidRequirement):
                found.append(Requirement(line))
        return tuple(found)

    def has(self, member: str) -> bool:
        return member not in self.gone and (self.site / member).exists()

    def files(self) -> list[str]:
        """Return its members, without its metadata."""
        if self.listed is not None or self.info is None:
            return list(self.listed or ())
        if self.checked_out:
            return _walked(self.site, self.checked_out)
        own = f"{self.info.name}/"
        return [member for member in _listed(self.info) if not member.startswith(own)]

    def sources(self) -> Iterator[tuple[str, bytes]]:
        """Yield each file of its `loading_code`, with its text."""
        return _sources(self.site, self.loading_code)

    def source(self, member: str) -> bytes:
        """Return the text of one Python file; nothing if it cannot be read."""
        return b"".join(text for _, text in _sources(self.site, [member]))

    def imports(self, other: Installed) -> bool:
        """Return whether some file of its `loading_code` may import the other package."""
        return not other.tops.isdisjoint(self._imported)

    @cached_property
    def _imported(self) -> set[str]:
        return set().union(*(ever_imported(text) for _, text in self.sources()))


def find_packages(paths: Iterable[str]) -> list[Installed]:
    """Return the packages on a search path, unread. Of two with one name, the first is imported."""
    found: dict[str, Installed] = {}
    for site in map(Path, paths):
        for info in sorted([*site.glob("*.dist-info"), *site.glob("*.egg-info")]):
            if package := described(info):
                found.setdefault(package.key, _located(package) if is_editable(info) else package)
    return [package for _, package in sorted(found.items())]


def shadowed_packages(paths: Iterable[str]) -> Iterator[Installed]:
    """Yield those that `find_packages` passes over for one in another folder, unread."""
    first: dict[str, Path] = {}
    for site in dict.fromkeys(Path(path).resolve() for path in paths):
        for info in sorted([*site.glob("*.dist-info"), *site.glob("*.egg-info")]):
            key = canonicalize_name(info.stem.partition("-")[0])
            if first.setdefault(key, site) != site and (package := described(info)):
                yield package


def _located(package: Installed) -> Installed:
    """Return an editable install where its libraries are. Some backends do install those."""
    package, members = replace(package, is_editable=True), package.files()
    if not any(map(formats.LIBRARY_NAME.search, members)):
        if tree := source_tree(package.site, members, package.key):
            return replace(package, site=tree[0], checked_out=tuple(tree[1]))
    return package


def described(info: Path) -> Installed | None:
    """Return the package of a metadata folder, unread; None if that names none."""
    try:
        text = (info / ("METADATA" if info.suffix == ".dist-info" else "PKG-INFO")).read_bytes()
    except OSError:
        return None
    headers = text.replace(b"\r\n", b"\n").partition(b"\n\n")[0].decode("utf-8-sig", "replace")
    fields = [(key.lower(), value) for key, value in _FIELD.findall(headers)]
    first = dict(reversed(fields))
    if not first.get("name"):
        return None
    requirements = tuple(value for key, value in fields if key == "requires-dist")
    return Installed(first["name"], first.get("version", ""), info.parent, info, requirements)


def _listed(info: Path) -> list[str]:
    """A system's package manager leaves no RECORD, and then the package's folders are walked."""
    with suppress(OSError, csv.Error):
        text = (info / "RECORD").read_text("utf-8-sig", "surrogateescape").replace("\\", "/")
        members = [row[0] for row in csv.reader(text.splitlines()) if row]
        return [posixpath.normpath(m) if "./" in m or "//" in m else m for m in members]
    with suppress(OSError):
        tops = (info / "top_level.txt").read_text("utf-8").split()
        return _walked(info.parent, filter(str.isidentifier, tops))
    return []


def _walked(site: Path, modules: Iterable[str]) -> list[str]:
    found = {f for top in modules for p in (f"{top}/**/*", f"{top}.*") for f in site.glob(p)}
    return sorted(f.relative_to(site).as_posix() for f in filter(os.path.isfile, found))


def _head(path: str, count: int) -> bytes:
    """Empty for a file that is gone, or is a folder."""
    try:
        descriptor = os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0))
    except (FileNotFoundError, NotADirectoryError):
        return b""
    try:
        return os.read(descriptor, count)
    except IsADirectoryError:
        return b""
    finally:
        os.close(descriptor)


def _loading_code(members: Iterable[str], libraries: Iterable[str]) -> list[str]:
    """Return the Python files that are near the top or a library, or are named for loading.

    Reading all of a large environment's would take longer than reading its libraries.
    """
    folders = {member.rpartition("/")[0] for member in libraries}
    return [
        member
        for member in members
        if member.endswith((".py", ".pth"))
        if member.count("/") <= _NEAR_TOP
        or (parts := member.rpartition("/"))[0] in folders
        or _LOADING.search(parts[2])
        if not _NEVER_IMPORTED.search(f"/{member}")
    ]


def _sources(site: Path, members: Iterable[str]) -> Iterator[tuple[str, bytes]]:
    for member in members:
        with suppress(OSError):
            text = _head(f"{site}/{member}", _USUAL_BYTES)
            yield (
                member,
                _head(f"{site}/{member}", _SOURCE_BYTES) if len(text) == _USUAL_BYTES else text,
            )


def read_package(package: Installed, platform: Platform) -> Installed:
    """Return the package with what its files show. Libraries are known by their content."""
    members, site = package.files(), package.site
    libraries, elf_files, unread, error = [], {}, [], None
    if any("\0" in member for member in members):
        members, error = [m for m in members if "\0" not in m], "its RECORD is damaged"
    for member in (m for m in members if not m.endswith(_NOT_CODE)):
        try:
            head = _head(f"{site}/{member}", formats.HEAD)
            if platform in formats.identify(head, member, [platform.format]):
                libraries.append(member)
                if platform.format == "elf" and (file := read_library_file(site / member)):
                    elf_files[member] = file
        except (InputError, OSError) as cause:
            if formats.LIBRARY_NAME.search(member):  # any other may be a program, or test data
                error = describe(cause) if isinstance(cause, OSError) else f"{member}: {cause}"
            unread.append(member)
            if member in libraries:
                libraries.remove(member)
    links = _links(site, elf_files)
    loading_code = tuple(_loading_code(members, libraries))
    sources = _sources(site, loading_code) if platform.format == "elf" else ()
    preloads = [p for name, text in sources if may_preload(text) for p in preloads_in(name, text)]
    importable = (m for m in members if m.endswith((".py", ".so", ".pyd")))
    tops = {m.partition("/")[0] if "/" in m else m.partition(".")[0] for m in importable}
    return replace(
        package,
        libraries=tuple(member for member in libraries if member not in links),
        elf_files={member: file for member, file in elf_files.items() if member not in links},
        links=links,
        loading_code=loading_code,
        preloads=tuple(preloads),
        tops=frozenset(filter(str.isidentifier, tops)),
        error=error,
        unread=tuple(unread),
    )


def _links(site: Path, members: Iterable[str]) -> dict[str, str]:
    """Return the members that are only another name for one of the others."""
    known, links = set(members), {}
    for member in known:
        if os.path.islink(f"{site}/{member}"):  # noqa: PTH114
            with suppress(ValueError):
                target = (site / member).resolve().relative_to(site.resolve()).as_posix()
                links.update({member: target} if target in known else {})
    return links
