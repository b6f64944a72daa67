"""The requirement that would make two packages fit."""

import re
from contextlib import suppress

from packaging.markers import UndefinedComparison, UndefinedEnvironmentName
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tfrepair.diagnose.failures.fault import Step, pip_install
from tfrepair.loader.installation import Installation, Library
from tfrepair.packages.installed import Installed
from tfrepair.support.patterns import regex

_SONAME = regex(r"(.+?)(?:-[0-9a-f]{8})*(?:[-_.]?[\d._]*\d)?\.so((?:\.\w+)*)")


def family(name: str) -> str:
    """Return what all releases and bundled copies of a library have in common of their names."""
    name = re.sub(r"-[0-9a-f]{8}(?=[.-])", "", name.rpartition("/")[2])
    return match[1] if (match := _SONAME.fullmatch(name)) else name


def requirements(installation: Installation, package: Installed) -> list[Requirement]:
    """Return those that hold for this Python, without any extra."""
    version = installation.interpreter.version if installation.interpreter else None
    facts = {"extra": ""}
    facts |= {"python_version": version, "python_full_version": version} if version else {}
    found = []
    for requirement in package.requirements:
        with suppress(UndefinedComparison, UndefinedEnvironmentName, ValueError):
            if not requirement.marker or requirement.marker.evaluate(facts):
                found.append(requirement)
    return found


def unmet(installation: Installation, user: Installed, provider: Installed) -> str | None:
    """Return what one package requires of another, if the installed release is not that."""
    for requirement in requirements(installation, user):
        if canonicalize_name(requirement.name) == provider.key:
            with suppress(ValueError):
                if not requirement.specifier.contains(provider.version, prereleases=True):
                    return f"{provider.name}{requirement.specifier}"
    return None


def pin(
    installation: Installation, user: Installed, provider: Installed, guess: str | None = None
) -> tuple[Step, ...]:
    """`guess` is a requirement of the provider that the files suggest."""
    if not (user.is_package and provider.is_package):
        return ()
    if user is provider:
        again = f"{pip_install(f'{user.name}=={user.version}')} --force-reinstall --no-deps"
        return (("install", f"its own files do not fit each other: {again}"),)
    other = f"install a release of {user.name} that was built for {provider}"
    if asked := unmet(installation, user, provider):
        return (("pin", f"{pip_install(asked)}, as {user} asks, or {other}"),)
    if guess:
        return (("pin", f"{pip_install(guess)}, or {other}"),)
    return (("pin", f"{other}, or the {provider.name} that {user} was built for"),)


def release_with(name: str, installed: Library) -> str | None:
    """Return the releases that would have this soname, if sonames follow the package's version."""
    numbers = [re.findall(r"\.so\.(\d+)", each) for each in (name, installed.name)]
    parts = [int(part) for part in re.findall(r"\d+", installed.package.version)[:2]]
    if not all(numbers) or len(parts) < 2:
        return None
    (wanted, found), (major, minor) = (int(each[0]) for each in numbers), parts
    # By major release, by minor release before 1.0, or by both.
    schemes = {major * 100 + minor: "{}.{}".format(*divmod(wanted, 100))}
    schemes |= {major: f"{wanted}"} if major > 1 else {} if major else {minor: f"0.{wanted}"}
    return f"{installed.package.name}=={schemes[found]}.*" if found in schemes else None
