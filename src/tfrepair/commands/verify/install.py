"""A scratch environment that holds the wheel, and sees its hosts' packages from there."""

import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from packaging.utils import canonicalize_name, parse_wheel_filename
from xxhash import xxh32_hexdigest

from tfrepair.facts.tensorflow import TOO_NEW_NUMPY
from tfrepair.hosts.cache import cache_folder
from tfrepair.hosts.distribution import open_distribution
from tfrepair.hosts.requirement import python_version
from tfrepair.hosts.target import Target
from tfrepair.packages.interpreter import describe_interpreter, interpreter_in, pip_in
from tfrepair.packages.loose import Loose
from tfrepair.packages.package import Package
from tfrepair.support.cleanup import temporary
from tfrepair.support.errors import TargetError, ToolError
from tfrepair.support.programs import complaint, run_program
from tfrepair.support.progress import Progress

_QUIET = ("--quiet", "--no-compile", "--no-warn-script-location", "--no-warn-conflicts")


def install(
    wheel: Package, hosts: Sequence[Target], dependencies: bool, scratch: Path, progress: Progress
) -> tuple[Path, Path]:
    """The new environment's interpreter and site-packages. The first host decides the Python."""
    places = {host: _runnable(host, wheel, scratch, progress) for host in hosts}
    base = places[hosts[0]][0] if hosts else python_for(wheel)
    python, site = new_environment(base, scratch)
    sites = [str(home) for _, home in places.values()]
    for host in (host for host in hosts if host.location.is_dir()):
        found = describe_interpreter(places[host][0])
        sites += [path for path in found.paths if path in found.site]
    see_also(site / "tfrepair-target.pth", sites)

    put_in(wheel, python, site, f"installing it{f' beside {hosts[0]}' if hosts else ''}")
    present = {name: host.version for host in hosts for name in host.profile.distributions}
    needed = [
        str(requirement)
        for requirement in wheel.requirements
        if canonicalize_name(requirement.name) not in present
        and "extra ==" not in str(requirement.marker)
    ]
    if dependencies and needed:
        progress(f"installing what {wheel.name} requires, if it is missing")
        _install_requirements(needed, python, present, site)
    # An rpath reaches a host only in the same folder. Linked last, so pip cannot write there.
    for host, (_, home) in places.items():
        if host.root and (site / host.root).exists():
            raise TargetError(
                f"it or a requirement installs into `{host.root}`, and hides the target"
            )
        paths = (*map(host.place, host.index.libraries), *host.outer_folders)
        for path in paths if host.platform.format != "pe" else ():
            _link(site, home, Path(path))
        _copy_to_prefix(host, paths, site)
    return python, site


def _link(site: Path, home: Path, path: Path) -> None:
    """Make `path` lead from `site` to `home`. A namespace package may have a part in each."""
    parts = (*reversed(path.parents[:-1]), path)
    first = next((part for part in parts if not (site / part).exists()), None)
    if first and (home / first).exists():
        if (site / first).parent.resolve().is_relative_to(site.resolve()):
            (site / first).symlink_to(home / first)


def _copy_to_prefix(host: Target, paths: Sequence[str], site: Path) -> None:
    """Copy its libraries that lie outside site-packages, which `pip --target` leaves out."""
    outside = [path for path in paths if path.startswith("../")]
    source, prefix = outside and open_distribution(host.location), site.parents[2].resolve()
    for path in outside:
        place = (site / path).resolve()
        if source and (file := source.file(path)) and place.is_relative_to(prefix):
            place.parent.mkdir(parents=True, exist_ok=True)
            file.extract(place)


def python_for(wheel: Package) -> Path:
    """Return a Python that can import it."""
    if (version := python_version(wheel)) in (None, "{}.{}".format(*sys.version_info)):
        return Path(sys.executable)
    if found := shutil.which(f"python{version}"):
        return Path(found)
    raise TargetError(f"it needs Python {version}, which is neither on PATH nor named by --beside")


def put_in(package: Package, python: Path, site: Path, doing: str) -> None:
    """Install it without its requirements."""
    if isinstance(package, Loose):
        package.write(site)
    else:
        options = ("--no-deps", "--no-index", "--ignore-installed")
        pip_install(python, doing, *options, package.path.absolute())


def new_environment(base: Path, scratch: Path) -> tuple[Path, Path]:
    """Return the interpreter and site-packages of an empty one."""
    folder = scratch / "environment"
    _require(run_program(base, "-m", "venv", "--without-pip", folder), f"{base} -m venv")
    python = interpreter_in(folder)
    site = next(folder.glob("[Ll]ib/**/site-packages"), None)
    if not python or not site:
        raise ToolError(f"{base} -m venv made no usable environment")
    return python, site


def see_also(file: Path, sites: list[str]) -> None:
    """Write a `.pth` file that puts these folders of packages on the search path."""
    lines = (f"import site; site.addsitedir({path!a})\n" for path in dict.fromkeys(sites))
    file.write_text("".join(lines))


def pip_install(python: Path, doing: str, *arguments: str | Path) -> None:
    _require(pip_in(python, "install", *_QUIET, *arguments), doing)


def _install_requirements(
    needed: list[str], python: Path, present: Mapping[str, str], site: Path
) -> None:
    """A host answers to each of its names meanwhile, so that pip adds no second."""
    claims = []
    for name, version in present.items():
        claims.append(site / f"{name.replace('-', '_')}-{version}.dist-info")
        claims[-1].mkdir()
        text = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        (claims[-1] / "METADATA").write_text(text)
    constraints = site / "tfrepair-constraints.txt"
    constraints.write_text("".join(f"{name}=={version}\n" for name, version in present.items()))
    _require(
        pip_in(python, "install", *_QUIET, "-c", constraints, *needed),
        "installing its requirements (see --no-deps)",
    )
    for claim in claims:
        shutil.rmtree(claim)


def _require(done: subprocess.CompletedProcess[str], doing: str) -> None:
    if done.returncode:
        raise ToolError(f"{doing} failed: {complaint(done)}")


def _runnable(
    target: Target, wheel: Package, scratch: Path, progress: Progress
) -> tuple[Path, Path]:
    """A Python that can import the target, and the folder of packages in which it is installed."""
    location, limits = target.location, []
    if location.is_dir():
        return _owner(location.parent), location.parent
    python = _python_of(target) or python_for(wheel)
    if target.is_tensorflow:
        release = parse_wheel_filename(location.name)[1].release[:2]
        limits = [numpy for last, numpy in TOO_NEW_NUMPY.items() if release <= last][:1]
        name = "-numpy-".join([location.stem, *limits])
    else:  # a project builds its own host again and again under one name
        content = f"{python.resolve()} {open_distribution(location).fingerprint()}"
        name = f"{location.stem}-{xxh32_hexdigest(content.encode(errors='replace'))}"
    folder = cache_folder() / "installed" / name
    if not folder.exists():
        try:
            folder.parent.mkdir(parents=True, exist_ok=True)
            incoming = Path(tempfile.mkdtemp(dir=folder.parent))
        except OSError:
            folder, incoming = scratch / name, scratch / "incoming"
        progress(f"installing {target}")
        with temporary(incoming):
            site, constraints = incoming / "site-packages", scratch / "constraints.txt"
            constraints.write_text("".join(f"numpy<{limit}\n" for limit in limits))
            done = pip_in(python, "install", *_QUIET, "-c", constraints, "--target", site, location)
            _require(done, f"installing {target}")
            with suppress(OSError):  # another run got there first
                incoming.rename(folder)
    return python, folder / "site-packages"


def _owner(site: Path) -> Path:
    """The Python of the environment that a folder of packages is in, or else the running one."""
    found = None
    if site.match("lib*/python3*/site-packages"):
        found = shutil.which(site.parent.name, path=site.parents[2] / "bin")
    elif site.match("Lib/site-packages"):
        return interpreter_in(site.parents[1]) or Path(sys.executable)
    return Path(sys.executable if not found or str(site) in sys.path else found)


def _python_of(target: Target) -> Path | None:
    """Return the one that a target's wheel is for; None if it runs on several."""
    wheel = target.location
    try:
        tags = " ".join(tag.abi for tag in parse_wheel_filename(wheel.name)[3])
    except ValueError:
        raise TargetError(f"{wheel}: pip installs only a wheel that has a wheel's name") from None
    minors = re.findall(r"cp3(\d+)", tags)
    if not minors:
        return None
    if str(sys.version_info.minor) in minors:
        return Path(sys.executable)
    if found := shutil.which(f"python3.{minors[0]}"):
        return Path(found)
    raise TargetError(
        f"{wheel.name} needs Python 3.{minors[0]}, which is not on PATH;"
        f" name an environment that has {target.host} with {target.option}"
    )
