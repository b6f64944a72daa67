"""pip, uv and micromamba, in a place where a user other than root can run them."""

import hashlib
import io
import json
import os
import shutil
import tarfile
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pip
from uv import find_uv_bin

from tests.support.cache import run, uv
from tests.support.packages import Env
from tests.support.wheels import members, record_line, write_zip

ROOT, NOBODY = (0, 0), (65534, 65534)


class SystemEnv(Env):
    """One of the system's Python. The one that runs the tests may be in root's home."""

    @staticmethod
    def of(folder):
        uv("venv", "--python", "/usr/bin/python3", folder)
        return SystemEnv(folder)

    @property
    def site(self):
        return next(self.folder.glob("lib/python3*/site-packages"))


@contextmanager
def open_folder():
    """A scratch folder that every user can enter, which pytest's is not."""
    assert os.geteuid() == 0, "this test acts as several users, so it must be run as root"
    with tempfile.TemporaryDirectory() as name:
        Path(name).chmod(0o755)
        yield Path(name)


def give(folder, user):
    run("chown", "-hR", "{}:{}".format(*user), folder)


def release(wheel, version, folder):
    """The files of a wheel of version 1.0, under another version."""
    info = wheel.name.partition("-")[0] + f"-{version}.dist-info"
    files = {
        name.replace("-1.0.dist", f"-{version}.dist"): data.replace(
            b"\nVersion: 1.0", f"\nVersion: {version}".encode()
        )
        for name, data in members(wheel).items()
        if not name.endswith("/RECORD")
    }
    rows = "".join(record_line(name, data) for name, data in files.items())
    files[f"{info}/RECORD"] = f"{rows}{info}/RECORD,,\n".encode()
    return write_zip(folder / wheel.name.replace("-1.0-", f"-{version}-"), files)


class Installer:
    """It offers versions 1.0 and 2.0 of these wheels, and reaches no server."""

    def __init__(self, folder, env, user, wheels):
        self.folder, self.env, self.user = folder, env, user
        folder.mkdir()
        self.offer([release(w, version, folder) for w in wheels for version in ("1.0", "2.0")])
        give(folder, user)

    def offer(self, wheels):
        raise NotImplementedError

    def run(self, *command):
        user = {"user": self.user[0], "group": self.user[1], "extra_groups": []}
        variables = {"PATH": "/usr/bin:/bin", "HOME": str(self.folder)}
        run(*command, env=variables, cwd=self.folder, **user)


class Pip(Installer):
    def offer(self, wheels):
        shutil.copytree(Path(pip.__file__).parent, self.folder / "pip")

    def install(self, version, *names):
        pins = (f"{name}=={version}" for name in names)
        self.run(self.env.python, "-m", "pip", "install", "--no-index", "-f", ".", *pins)

    def remove(self, *names):
        self.run(self.env.python, "-m", "pip", "uninstall", "-y", *names)


class Uv(Installer):
    def offer(self, wheels):
        shutil.copy(find_uv_bin(), self.folder)

    def install(self, version, *names):
        pins = (f"{name}=={version}" for name in names)
        self.run("./uv", "pip", "install", "-p", self.env.python, "--no-index", "-f", ".", *pins)

    def remove(self, *names):
        self.run("./uv", "pip", "uninstall", "-p", self.env.python, *names)


class Micromamba(Installer):
    def offer(self, wheels):
        shutil.copy(shutil.which("micromamba"), self.folder)
        (self.env.folder / "conda-meta").mkdir(exist_ok=True)
        (self.env.folder / "conda-meta/history").touch()
        give(self.env.folder, self.user)
        packages = dict(map(self._package, wheels))
        for kind, listed in (("linux-64", packages), ("noarch", {})):
            (self.folder / kind).mkdir(exist_ok=True)
            index = {"info": {"subdir": kind}, "packages": listed}
            (self.folder / kind / "repodata.json").write_text(json.dumps(index))

    def _package(self, wheel):
        name, version = wheel.name.split("-")[:2]
        site = self.env.site.relative_to(self.env.folder)
        files = {f"{site}/{member}": data for member, data in members(wheel).items()}
        about = {"name": name, "version": version, "build": "0", "build_number": 0}
        about |= {"depends": [], "subdir": "linux-64"}
        listed = "".join(f"{path}\n" for path in files)
        files |= {"info/index.json": json.dumps(about).encode(), "info/files": listed.encode()}
        path = self.folder / f"linux-64/{name}-{version}-0.tar.bz2"
        path.parent.mkdir(exist_ok=True)
        with tarfile.open(path, "w:bz2") as archive:
            for member, data in files.items():
                entry = tarfile.TarInfo(member)
                entry.size = len(data)
                archive.addfile(entry, io.BytesIO(data))
        data = path.read_bytes()
        return path.name, about | {"size": len(data), "sha256": hashlib.sha256(data).hexdigest()}

    def _run(self, verb, *words):
        self.run("./micromamba", verb, "-qy", "-p", self.env.folder, *words)

    def install(self, version, *names):
        source = ("--offline", "--override-channels", "-c", self.folder.as_uri())
        self._run("install", *source, *(f"{name}={version}" for name in names))

    def remove(self, *names):
        self._run("remove", *names)
