"""The oldest release that a wheel admits and fits, on which its repair must be right too."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace

from packaging.version import InvalidVersion, Version

from tfrepair.diagnose.case import Diagnosis
from tfrepair.hosts.choose import Chooser
from tfrepair.hosts.target import Target
from tfrepair.model import Edit
from tfrepair.packages.package import Package
from tfrepair.support.errors import TargetError


@dataclass
class Span:
    oldest: Target | None = None
    misfits: list[str] = field(default_factory=list)  # admitted versions that were tried


def oldest_that_fits(
    chooser: Chooser,
    wheel: Package,
    chosen: Target,
    found: Diagnosis | None,
    fits: Callable[[Target], bool],
) -> Span | None:
    """Return what a search below the `chosen` release shows. An index out of reach ends it.

    The releases that fit are taken to lie in a row. Most wheels fit all that they admit or only
    one, so both ends are tried before the bisection.
    """
    if not _is_worth_it(chooser, wheel, chosen, found):
        return None
    span, tried = Span(), dict[Version, bool]()

    def is_fitting(version: Version) -> bool:
        if version not in tried:
            target = chooser.release(wheel, chosen.platform, version)
            tried[version] = target is not None and fits(target)
            if target and tried[version]:  # each that fits is older than the one before
                span.oldest = replace(target, reason="the oldest release that it admits and fits")
            elif target:
                span.misfits.append(target.version)
        return tried[version]

    with suppress(TargetError, InvalidVersion):
        limit = Version(Version(chosen.version).public)
        older = [v for v in chooser.admitted(wheel, chosen.platform) if v < limit]
        versions = sorted({v.release[:2]: v for v in reversed(older)}.values())
        if versions and not is_fitting(versions[0]) and is_fitting(versions[-1]):
            bisect_left(versions, True, 1, len(versions) - 1, key=is_fitting)
    return span


def _is_worth_it(chooser: Chooser, wheel: Package, chosen: Target, found: Diagnosis | None) -> bool:
    """With no lower bound a wheel says nothing of old releases, and a search path harms none.

    TensorFlow's differ in how they load, so that one may need a repair which another does not.
    """
    wanted = chooser.wanted(wheel, chosen.platform)
    if wanted.is_exact:
        return False
    operators = {each.operator for each in wanted.specifier}
    edits = (edit._replace(rpaths=None) for edit in (found.edits.values() if found else ()))
    has_bound = not operators.isdisjoint((">=", ">", "~=", "=="))
    return chosen.is_tensorflow or has_bound or any(edit != Edit() for edit in edits)
