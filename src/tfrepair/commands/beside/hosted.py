"""Judging an edit among other packages, when the package's hosts may not be among them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from tfrepair.hosts.catalog import Catalog
from tfrepair.hosts.target import Target
from tfrepair.loader.installation import Library
from tfrepair.loader.moves import Move
from tfrepair.loader.process import Process
from tfrepair.packages.installed import Installed
from tfrepair.repair.other_packages import Trial


@dataclass
class HostedTrial(Trial):
    """What moves between the package and a host was judged beside that host."""

    hosts: Sequence[Target] = ()

    @cached_property
    def _catalogs(self) -> list[Catalog]:
        return [Catalog(host) for host in self.hosts]

    def _is_hosts(self, move: Move[Library]) -> bool:
        names = {host.distribution for host in self.hosts}
        if any(x and x.package.key in names for x in (move.user, move.old, move.new)):
            return True
        lost = frozenset(() if move.new else move.user.linkage.names(move.rows[~move.are_inline]))
        lost = lost.difference(*(catalog.provided(lost) for catalog in self._catalogs))
        return bool(self.hosts) and not move.new and not lost

    def _moves(self, old: Process[Library], new: Process[Library]) -> Iterator[Move[Library]]:
        return (move for move in super()._moves(old, new) if not self._is_hosts(move))

    def _lost(self, move: Move[Library], other: Installed) -> Iterator[str]:
        return iter(()) if self._is_hosts(move) else super()._lost(move, other)


def without_absent(package: Installed, hosts: Sequence[Target]) -> Installed:
    """Return it without its dependencies on these hosts, which are not there to be found."""
    own = {file.linkage.soname for file in package.elf_files.values()}
    own.update(member.rpartition("/")[2] for member in package.elf_files)
    files = dict(package.elf_files)
    for member, file in package.elf_files.items():
        needed = file.linkage.needed
        rest = tuple(n for n in needed if n in own or not any(host.claims(n) for host in hosts))
        if rest != needed:
            files[member] = replace(file, linkage=replace(file.linkage, needed=rest))
    return replace(package, elf_files=files)
