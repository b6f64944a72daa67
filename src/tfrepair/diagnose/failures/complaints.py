"""From a loader's or a runtime's complaint to the packages that it is about."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace

from tfrepair.diagnose.collisions.collision import Collision
from tfrepair.diagnose.failures import pins, refusals, runtimes
from tfrepair.diagnose.failures.fault import Fault, error, named
from tfrepair.diagnose.failures.messages import Complaint, complaints_in
from tfrepair.diagnose.failures.scene import Scene
from tfrepair.loader.installation import Library
from tfrepair.loader.observed import PROGRAM
from tfrepair.model.linkage import IMPORT
from tfrepair.model.run import FailedLoad
from tfrepair.packages.installed import Installed


def complaint_of(failure: FailedLoad) -> Complaint | None:
    """Return None for a reason that the loader does not log."""
    found = next(iter(complaints_in(failure.message)), None)
    is_opened = found and found.kind == "library" and not failure.path
    return found and found._replace(user="" if is_opened else failure.user)


def explain(scene: Scene, complaint: Complaint, known: list[Fault]) -> Fault | None:
    """Return None if nothing here fits it. `known` are the collisions and findings that may."""
    match complaint.kind:
        case "openmp":
            return runtimes.two_openmp(scene, complaint)
        case "plugin":
            return runtimes.foreign_plugin(scene, complaint)
        case "numpy":
            return runtimes.other_numpy(scene, complaint)
        case "module":
            return refusals.unusable_module(scene, complaint)
        case "twice":
            return refusals.registered_twice(scene, complaint, known)
        case "registered":
            found = [fault for fault in known if fault.finding.code == "pybind11-type"]
            return min(found, key=lambda f: f.package not in scene.packages, default=None)
    failure = next(_failures(scene, complaint), None)
    user = _user(scene, complaint, failure)
    root = scene.at(failure.path) if failure else None
    package = _package(scene, [root, user, scene.at(failure.opener) if failure else None])
    if not (fault := _of_loader(scene, complaint, user, package)):
        return None
    # What is also a collision, or a fault beside TensorFlow, has an edit or a pin of its own.
    for each in known:
        if each.collision and each.key == fault.key:
            return replace(fault, collision=each.collision)
        if each.collision and _leads_to(each.collision, fault, user):
            evidence = (fault.finding.message.removesuffix("."), *fault.finding.evidence)
            return replace(each, workarounds=fault.workarounds).showing(*evidence)
        if not each.collision and user and each.finding.member == user.member:
            if complaint.name in each.finding.symbols or complaint.kind == "library":
                message = f"{user} cannot be loaded. {each.finding.message}"
                return replace(each, finding=each.finding._replace(message=message))
    return fault


def _leads_to(collision: Collision, fault: Fault, user: Library | None) -> bool:
    is_taken = collision.other.library is fault.other and collision.code == "soname-clash"
    return is_taken and collision.harmed.package in (fault.package, user and user.package)


def _failures(scene: Scene, complaint: Complaint) -> Iterator[FailedLoad]:
    """Yield the failed loads that it may be about, the latest first."""
    for failure in reversed(scene.seen.image.failures) if scene.seen else ():
        if logged := complaint_of(failure):
            if (logged.name, logged.version) == (complaint.name, complaint.version):
                yield failure
        elif complaint.kind in ("tls", "file"):
            yield failure


def _user(scene: Scene, complaint: Complaint, failure: FailedLoad | None) -> Library | None:
    if complaint.kind == "library" and failure:
        return scene.at(failure.user) if failure.path else None
    if user := scene.library(complaint.user) or (scene.at(failure.user) if failure else None):
        return user
    users = [library for library in scene.loads.loaded_by if _needs(library, complaint)]
    places = {package: number for number, package in enumerate(scene.packages)}
    return min(users, key=lambda x: places.get(scene.owner(x), len(places)), default=None)


def _needs(library: Library, complaint: Complaint) -> bool:
    if complaint.kind == "version":
        return any(complaint.version in each for each in library.file.needed_versions.values())
    if complaint.kind == "symbol":
        return bool(len(library.linkage.named([complaint.name], IMPORT)))
    return complaint.name in library.linkage.needed


def _package(scene: Scene, libraries: Iterable[Library | None]) -> Installed:
    owners = [scene.owner(library) for library in libraries if library]
    return next((package for package in (*owners, *scene.packages) if package.is_package), PROGRAM)


def _of_loader(
    scene: Scene, complaint: Complaint, user: Library | None, package: Installed
) -> Fault | None:
    missing = scene.missing
    if complaint.kind == "library":
        return missing.library(complaint.name, user, package)
    if complaint.kind == "tls":
        return runtimes.static_tls(scene, user, package)
    if complaint.kind == "version":
        provider = scene.library(complaint.provider)
        if not provider or complaint.version in provider.file.versions:
            return None
        return missing.version(complaint.version, user, provider, package)
    if complaint.kind == "symbol":
        if not user or not _needs(user, complaint):  # then it was asked for with dlsym
            return _looked_up(scene, complaint, user) if user else None
        return missing.symbol(complaint.name, user, package, complaint.version)
    file = named(user) if user else complaint.user
    if not package.is_package:
        package = scene.package_of(complaint.user) or package
    message = f"The loader refuses {file}, which {package} loads: {complaint.name}."
    advice = pins.pin(scene.loads.installation, package, package)
    return Fault(package, error("bad-library", user, message), None, advice)


def _looked_up(scene: Scene, complaint: Complaint, library: Library) -> Fault:
    package = next(iter(scene.line_packages), PROGRAM)
    message = f"{package} looks up {complaint.name}, and {named(library)} does not have it."
    advice = pins.pin(scene.loads.installation, package, library.package) or (
        ("install", f"use the release of {library.name} that {package} was written for"),
    )
    finding = error("missing-symbol", None, message)._replace(symbols=frozenset([complaint.name]))
    return Fault(package, finding, library, advice)
