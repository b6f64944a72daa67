"""A package that another manager keeps its own list of is not edited."""

import json

import pytest

from tests.support import packages as p
from tests.support.packages import Env

# For each, a list under its root, and the text in it for a metadata folder.
LISTS = {
    "conda": ("conda-meta/{name}-1.0-0.json", json.dumps({"files": ["%s/METADATA"]})),
    "dpkg": ("var/lib/dpkg/info/python3-{name}.list", "/.\n/%s/METADATA\n"),
    "pacman": ("var/lib/pacman/local/python-{name}-1.0-1/files", "%%FILES%%\n%s/METADATA\n"),
    "apk": ("lib/apk/db/installed", "P:py3\nF:%s\nR:METADATA\n"),
}


def claim(manager, root, info):
    if manager == "rpm":
        return (info / "INSTALLER").write_text("rpm\n")
    name, text = LISTS[manager]
    file = root / name.format(name=info.name.partition("-")[0])
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("a") as listed:
        listed.write(text % info.relative_to(root))


@pytest.mark.parametrize("manager", [*LISTS, "rpm"])
def test_the_other_side_is_edited_or_neither(manager, tmp_path):
    env = Env.of(tmp_path / "env", *p.unique(tmp_path))
    for name, other in (("one", ["two"]), ("two", [])):
        claim(manager, env.folder, env.site / f"{name}-1.0.dist-info")
        treatment = env.doctor(fix=True, dry_run=True)["treatment"]
        assert [cure["name"] for cure in treatment["cures"]] == other
    assert f"{manager} installed it" in treatment["left"][0]["reason"]


def test_an_environment_inside_condas_is_not_condas(tmp_path):
    outer = Env.of(tmp_path / "conda", *p.unique(tmp_path))
    for info in outer.site.glob("*.dist-info"):
        claim("conda", outer.folder, info)
    assert Env.of(outer.folder / "envs/own", *p.unique(tmp_path)).doctor(fix=True)["exit_code"] == 0
