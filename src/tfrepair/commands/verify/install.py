"""A scratch environment that holds the wheel, and sees the target's packages from there."""

import re
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from packaging.utils import canonicalize_name, parse_wheel_filename

from tfrepair.facts.tensorflow import DISTRIBUTIONS, TOO_NEW_NUMPY
from tfrepair.hosts.cache import cache_folder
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
    wheel: Package, target: Target, dependencies: bool, scratch: Path, progress: Progress
) -> tuple[Path, Path]:
    """The new environment's interpreter and site-packages."""
    base, package = _runnable(target, scratch, progress)
    python, site = new_environment(base, scratch)
    sites = [str(package.parent)]
    if target.location.is_dir():
        found = describe_interpreter(base)
        sites += [path for path in found.paths if path in found.site]
    see_also(site / "tfrepair-target.pth", sites)

    put_in(wheel, python, site, f"installing it beside {target}")
    needed = [
        str(requirement)
        for requirement in wheel.requirements
        if canonicalize_name(requirement.name) not in DISTRIBUTIONS
        and "extra ==" not in str(requirement.marker)
    ]
    if dependencies and needed:
        progress(f"installing what {wheel.name} requires, if it is missing")
        _install_requirements(needed, python, target, site)
    if (site / "tensorflow").exists():
        raise TargetError("it or a requirement installs into `tensorflow`, and hides the target")
    # An rpath reaches TensorFlow only in the same folder. Linked last, so pip cannot write there.
    if target.platform.format != "pe":
        (site / "tensorflow").symlink_to(package, target_is_directory=True)
    return python, site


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


def _install_requirements(needed: list[str], python: Path, target: Target, site: Path) -> None:
    """The target answers to each of TensorFlow's names meanwhile, so that pip adds no second."""
    claims = []
    for name in DISTRIBUTIONS:
        claims.append(site / f"{name.replace('-', '_')}-{target.version}.dist-info")
        claims[-1].mkdir()
        text = f"Metadata-Version: 2.1\nName: {name}\nVersion: {target.version}\n"
        (claims[-1] / "METADATA").write_text(text)
    constraints = site / "tfrepair-constraints.txt"
    constraints.write_text("".join(f"{name}=={target.version}\n" for name in DISTRIBUTIONS))
    _require(
        pip_in(python, "install", *_QUIET, "-c", constraints, *needed),
        "installing its requirements (see --no-deps)",
    )
    for claim in claims:
        shutil.rmtree(claim)


def _require(done: subprocess.CompletedProcess[str], doing: str) -> None:
    if done.returncode:
        raise ToolError(f"{doing} failed: {complaint(done)}")


def _runnable(target: Target, scratch: Path, progress: Progress) -> tuple[Path, Path]:
    """A Python that can import the target, and the target's installed package folder."""
    location = target.location
    if location.is_dir():
        return _owner(location.parent), location
    python = _python_for(location)
    release = parse_wheel_filename(location.name)[1].release[:2]
    limits = [numpy for last, numpy in TOO_NEW_NUMPY.items() if release <= last][:1]
    folder = cache_folder() / "installed" / "-numpy-".join([location.stem, *limits])
    if not folder.exists():
        try:
            folder.parent.mkdir(parents=True, exist_ok=True)
            incoming = Path(tempfile.mkdtemp(dir=folder.parent))
        except OSError:
            folder, incoming = scratch / "tensorflow", scratch / "incoming"
        progress(f"installing {target}")
        with temporary(incoming):
            site, constraints = incoming / "site-packages", scratch / "constraints.txt"
            constraints.write_text("".join(f"numpy<{limit}\n" for limit in limits))
            done = pip_in(python, "install", *_QUIET, "-c", constraints, "--target", site, location)
            _require(done, f"installing {target}")
            with suppress(OSError):  # another run got there first
                incoming.rename(folder)
    return python, folder / "site-packages" / "tensorflow"


def _owner(site: Path) -> Path:
    """The Python of the environment that a folder of packages is in, or else the running one."""
    found = None
    if site.match("lib*/python3*/site-packages"):
        found = shutil.which(site.parent.name, path=site.parents[2] / "bin")
    elif site.match("Lib/site-packages"):
        return interpreter_in(site.parents[1]) or Path(sys.executable)
    return Path(sys.executable if not found or str(site) in sys.path else found)


def _python_for(wheel: Path) -> Path:
    try:
        tags = " ".join(tag.interpreter for tag in parse_wheel_filename(wheel.name)[3])
    except ValueError:
        raise TargetError(f"{wheel}: pip installs only a wheel that has a wheel's name") from None
    minors = re.findall(r"cp3(\d+)", tags)
    if not minors or str(sys.version_info.minor) in minors:
        return Path(sys.executable)
    if found := shutil.which(f"python3.{minors[0]}"):
        return Path(found)
    raise TargetError(
        f"{wheel.name} needs Python 3.{minors[0]}, which is not on PATH;"
        " name an environment that has TensorFlow with --tensorflow"
    )
