"""Finding the project's pyproject.toml, and saying which one was used."""

import pytest

import tfrepair
from tests.support import command
from tests.support.command import assert_one_line_error
from tests.support.schema import report, valid
from tests.support.wheels import make_wheel

CIBUILDWHEEL = {"CIBUILDWHEEL": "1"}


def write(folder, name=None, output=None):
    folder.mkdir(parents=True, exist_ok=True)
    text = f'[project]\nname = "{name}"\n' if name else ""
    text += f'[tool.tfrepair]\nwheel-dir = "{output}"\n' if output else ""
    (folder / "pyproject.toml").write_text(text)
    return folder / "pyproject.toml"


@pytest.fixture
def wheel(tmp_path):
    return make_wheel(tmp_path / "dist", {}, name="my_op")


def used(wheel, root, *arguments, **options):
    """The file that a run names, after checking that its settings took effect."""
    document = report("fix", wheel, *arguments, cwd=root, **options)
    file = document["settings_file"] and root / document["settings_file"]
    folder = (root / document["wheels"][0]["output"]).parent
    assert folder == (file.parent / "configured" if file else root / "wheelhouse")
    return file


def test_config_takes_the_packages_folder(wheel, tmp_path):
    root = write(tmp_path, output="configured")
    package = write(tmp_path / "python", "my-op", "configured")
    assert used(wheel, tmp_path, "--config", "python") == package
    write(tmp_path / "python", "my-op")
    assert used(wheel, tmp_path, "--config", "python") == root
    package.unlink()
    root.unlink()
    assert used(wheel, tmp_path, "--config", "python") is None


def test_under_cibuildwheel_the_wheels_project_is_found_in_a_subfolder(wheel, tmp_path):
    write(tmp_path)
    write(tmp_path / "another", "another", "configured")
    write(tmp_path / ".venv/copy", "my-op", "configured")
    write(tmp_path / "broken").write_text("[")
    package = write(tmp_path / "bindings/python", "My.Op", "configured")
    assert used(wheel, tmp_path, env=CIBUILDWHEEL) == package
    assert used(wheel, tmp_path) is None

    write(tmp_path / "copy", "my-op")
    done = command.tfrepair("fix", wheel, cwd=tmp_path, env=CIBUILDWHEEL)
    assert_one_line_error(done, "both describe the wheel: add --config {package}")


def test_every_run_names_its_settings_even_one_that_fails(wheel, tmp_path):
    done = command.tfrepair("check", wheel, cwd=tmp_path)
    assert "settings" not in done.stdout.replace(str(tmp_path), "")
    file = write(tmp_path, output="configured")
    for words in (("fix", "absent.whl"), ("verify", "absent.whl"), ("doctor", "--python=absent")):
        done = command.tfrepair(*words, cwd=tmp_path)
        assert (done.returncode, done.stdout) == (2, f"settings: {file}\n")


def test_the_api_names_the_file_and_an_older_report_is_still_valid(wheel, tmp_path):
    file = write(tmp_path, output="configured")
    document = tfrepair.check(wheel, config=tmp_path)
    assert document.pop("settings_file") == str(file)
    tfrepair.save_report(valid(document), tmp_path / "old.md")
    assert wheel.name.replace("_", "") in (tmp_path / "old.md").read_text().replace("\\_", "")


def test_an_unknown_variable_is_a_warning(wheel):
    env = {"TFREPAIR_VERSION": "0.1", "TFREPAIR_TENSORFOW": "x"}
    done = command.tfrepair("check", wheel, env=env)
    assert done.returncode == 0
    assert done.stderr.splitlines() == [
        "warning: TFREPAIR_TENSORFOW is not one of tfrepair's settings, and is ignored;"
        " did you mean TFREPAIR_TENSORFLOW?",
        "warning: TFREPAIR_VERSION is not one of tfrepair's settings, and is ignored",
    ]
