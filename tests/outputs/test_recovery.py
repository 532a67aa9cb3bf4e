"""Recovery of an output directory after SIGKILL during publication."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from geoliv.analysis.results import RunResults
from geoliv.core.errors import InputError
from geoliv.outputs.output_directory import recover_output_directory, validate_output_directory
from tests.helpers import read_directory_contents, write_text

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses fork and SIGKILL")

MODEL = {"model/card.json", "model/head.onnx"}
MAPS = {"project.qgz", "prediction.gpkg", "prediction.tif"}
OUTPUTS = {"metrics.json", "report.html", *MAPS, *MODEL}
DEPENDENCIES = {
    "metrics.json": OUTPUTS,
    "report.html": MAPS,
    "project.qgz": MAPS,
    "model/card.json": MODEL,
}

KILL_AT_EVERY_STEP = """
import itertools, os, shutil, signal, sys
from pathlib import Path
from geoliv.outputs.output_directory import publish_outputs

def publish(directory, text):
    with publish_outputs(directory, "map") as staging_directory:
        (staging_directory / "model").mkdir()
        for name in sys.argv[1:]:
            (staging_directory / name).write_text(text)

def kill_before_step(event, arguments):
    if event in ("os.rename", "os.remove", "os.rmdir") and next(step_indices) == kill_index:
        os.kill(os.getpid(), signal.SIGKILL)

publish(Path("template"), "old")
Path("template/prediction.gpkg").write_text("old, edited")
for kill_index in itertools.count():
    directory = shutil.copytree("template", Path("killed", f"{kill_index:02}"))
    if os.fork() == 0:
        step_indices = itertools.count()
        sys.addaudithook(kill_before_step)
        publish(directory, "new")
        os._exit(0)
    if os.waitstatus_to_exitcode(os.wait()[1]) != -signal.SIGKILL:
        break
"""
"""Forks once per rename or deletion, so that the imports are paid for only once."""


@pytest.fixture(scope="module")
def killed_root(tmp_path_factory):
    root = tmp_path_factory.mktemp("recovery")
    subprocess.run([sys.executable, "-c", KILL_AT_EVERY_STEP, *OUTPUTS], cwd=root, check=True)
    return root / "killed"


@pytest.fixture
def killed_directories(killed_root):
    directories = sorted(shutil.copytree(killed_root, Path("killed")).iterdir())
    assert len(directories) > 2 * len(OUTPUTS)
    return directories


def read_versions(directory):
    paths = {name: directory / name for name in OUTPUTS}
    return {name: path.read_text()[:3] for name, path in paths.items() if path.exists()}


def test_kill_never_mixes_runs_or_leaves_an_incomplete_entry_point(killed_directories):
    for directory in killed_directories:
        versions = read_versions(directory)
        assert len(set(versions.values())) <= 1, directory
        for entry_point in DEPENDENCIES.keys() & versions.keys():
            assert DEPENDENCIES[entry_point] <= versions.keys(), directory


def test_next_command_restores_a_complete_run_and_keeps_edits(killed_directories):
    recovered_versions = []
    for directory in killed_directories:
        versions = read_versions(directory)
        validate_output_directory(directory, "map", ["metrics.json", "model"])
        recovered = read_versions(directory)
        assert recovered in (dict.fromkeys(OUTPUTS, "old"), dict.fromkeys(OUTPUTS, "new"))
        assert recovered == versions or versions.keys() != OUTPUTS
        assert "old, edited" in [path.read_text() for path in directory.glob("prediction*.gpkg")]
        recovered_versions.append(recovered["metrics.json"])
    assert set(recovered_versions) == {"old", "new"}


def test_recovery_keeps_edits_made_after_the_kill(killed_directories):
    for directory in killed_directories:
        write_text(directory / "project.qgz", "saved after the kill")
        recover_output_directory(directory)
        assert b"saved after the kill" in [path.read_bytes() for path in directory.glob("*.qgz")]


def test_recovery_does_not_touch_a_complete_or_missing_directory(killed_directories):
    expected = read_directory_contents(killed_directories[-1])
    recover_output_directory(killed_directories[-1])
    recover_output_directory(Path("missing"))
    assert read_directory_contents(killed_directories[-1]) == expected
    assert not Path("missing").exists()


def test_reader_rejects_files_of_two_runs(trained_cells):
    directory = shutil.copytree(Path(trained_cells.attrs["path"]).parent, Path("mixed"))
    metrics = json.loads((directory / "metrics.json").read_bytes())
    write_text(directory / "metrics.json", json.dumps(metrics | {"run_id": "another"}))
    with pytest.raises(InputError, match="different run_id"):
        RunResults.read(directory)
