"""Installation from a wheel, and the Makefile."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def test_installed_wheel_maps_sample_outside_checkout(session_cache):
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", "site"]
    subprocess.run([*pip, ROOT], check=True)
    env = os.environ | {"PYTHONPATH": str(Path("site").absolute())}

    def run_python(*arguments, cwd="."):
        return subprocess.check_output([sys.executable, *arguments], cwd=cwd, env=env, text=True)

    assert str(ROOT) not in run_python("-c", "import geoliv; print(geoliv.__file__)")
    run_python("-m", "geoliv", "init", "project")
    summary = run_python("-m", "geoliv", "predict-grid", "--cache", session_cache, cwd="project")
    assert summary.startswith("Synthetic data")
    metrics = json.loads(Path("project/outputs/sample/metrics.json").read_text())
    assert metrics["cv"]["kendall_tau"] > metrics["baselines"]["interpolation"]["kendall_tau"]


@pytest.mark.skipif(not shutil.which("make"), reason="make is optional")
def test_make_passes_variables_without_shell_expansion():
    Path("bin").mkdir()
    Path("bin/geoliv").write_text('#!/bin/sh\nprintf "%s\\n" "$@"')
    Path("bin/geoliv").chmod(0o755)
    name = "'s-Hertogenbosch $HOME `id`; a, b"
    make = ["make", "-s", "-f", ROOT / "Makefile", "-o", "setup", "predict-grid", "BIN=bin"]
    stdout = subprocess.check_output([*make, f"OUT={name}", "DATASET=x"], text=True)
    assert stdout.splitlines() == ["predict-grid", "--out", name, "--", "x"]


@pytest.mark.parametrize("module", ["geoliv.encoders.onnx_model", "geoliv.encoders.quantisation"])
def test_onnx_runtime_creates_no_telemetry_store(module, encoder, tmp_path):
    # Unpickling a job on a cluster worker starts with such an import.
    code = f"import {module}, onnxruntime; onnxruntime.InferenceSession({str(encoder)!r})"
    (home := tmp_path / "home").mkdir()
    subprocess.run([sys.executable, "-c", code], env={"HOME": str(home)}, check=True)
    assert list(home.rglob("*")) == []
