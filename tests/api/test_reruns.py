"""``geoliv predict-grid`` skips a run whose outputs are up to date."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.features.symlinks import create_symlink
from tests.helpers import (
    make_solid_image,
    read_directory_contents,
    run_cli,
    write_catalog,
    write_raster,
    write_text,
)

SCORES = {"path": "scores.csv", "column": "won"}
UP_TO_DATE_MESSAGE = "Nothing has changed"

pytestmark = pytest.mark.usefixtures("town_copy")


def test_unchanged_rerun_prints_same_output_without_importing_numpy(encoder):
    write_text("scores.csv", Path("scores.csv").read_text() + "E1000N4000,2024,0")
    first = run_cli("predict-grid", "--encoder", encoder)
    before = read_directory_contents("outputs")
    command = [sys.executable, "-X", "importtime", "-m", "geoliv", "predict-grid"]
    rerun = subprocess.run([*command, "--encoder", encoder], capture_output=True, text=True)
    assert rerun.stdout == first.stdout
    assert UP_TO_DATE_MESSAGE in rerun.stderr
    assert "lie outside the area" in rerun.stderr
    assert "numpy" not in rerun.stderr
    assert read_directory_contents("outputs") == before


def test_rerun_ignores_link_loops_and_outputs_inside_the_imagery(encoder):
    create_symlink("imagery/loop", "imagery")
    arguments = "predict-grid", "--encoder", encoder, "--out", "imagery/out"
    assert run_cli(*arguments).exit_code == 0
    assert UP_TO_DATE_MESSAGE in run_cli(*arguments).stderr


def append_text(name, text=" "):
    with Path(name).open("a") as file:
        file.write(text)


@pytest.mark.parametrize(
    "modify_file",
    [
        lambda: append_text("scores.csv"),
        lambda: append_text("data_catalog.yaml"),
        lambda: write_raster(
            "imagery/more/new.tif", make_solid_image([90] * 3, 100, 100), 150_400, 543_200
        ),
        lambda: Path("imagery/synthetic_1520_5412.tif").unlink(),
        lambda: write_text("imagery/synthetic_1520_5412.tif.aux.xml", "<PAMDataset/>"),
        lambda: shutil.copy(shutil.copy("custom.onnx", "other.onnx"), "custom.onnx"),
        lambda: append_text("mask.csv", "\nE1510N5420"),
        lambda: Path("outputs/town/report.html").unlink(),
        lambda: append_text("outputs/town/model/card.json"),
    ],
)
def test_modified_input_or_output_triggers_rerun(encoder, modify_file):
    shutil.copy("scores.csv", "mask.csv")
    shutil.copy(encoder, "custom.onnx")
    write_catalog(imagery="imagery", scores=SCORES, mask="mask.csv")
    assert UP_TO_DATE_MESSAGE not in run_cli("predict-grid", "--encoder", "custom.onnx").stderr
    assert UP_TO_DATE_MESSAGE in run_cli("predict-grid", "--encoder", "custom.onnx").stderr
    modify_file()
    result = run_cli("predict-grid", "--encoder", "custom.onnx")
    assert (result.exit_code, UP_TO_DATE_MESSAGE in result.stderr) == (0, False)
