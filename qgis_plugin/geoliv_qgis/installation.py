"""The location of the geoliv executable, and its installation into a private environment."""

from __future__ import annotations

import hashlib
import os
import shutil
import sys
from pathlib import Path

from processing.core.ProcessingConfig import ProcessingConfig
from qgis.core import QgsProcessingException, QgsProcessingFeedback, QgsProcessingOutputFile
from qgis.PyQt.QtCore import QStandardPaths

from .algorithm import GeolivAlgorithm
from .process import build_clean_environment, run_process

EXECUTABLE_SETTING = "GEOLIV_EXECUTABLE"
"""The name of both the Processing setting and the environment variable, which overrides it."""

_BUNDLE_DIRECTORY = Path(__file__).with_name("bundle")
_EXECUTABLE_PATH = "Scripts/geoliv.exe" if os.name == "nt" else "bin/geoliv"
_STAMP_NAME = "bundle.sha256"


class InstallAlgorithm(GeolivAlgorithm):
    """Installs geoliv into its own Python environment. Nothing is added to QGIS's Python.

    This downloads geoliv's dependencies, which take several gigabytes, and also the installer uv
    and Python if they are missing. Run it again after upgrading the plugin.

    To use an existing geoliv instead, name its executable under Settings > Options > Processing >
    Providers > geoliv.
    """

    NAME = "install"
    DISPLAY_NAME = "Install geoliv"

    def initAlgorithm(self, config=None) -> None:
        self.addOutput(QgsProcessingOutputFile("EXECUTABLE", "geoliv executable"))

    def processAlgorithm(self, parameters, context, feedback) -> dict:
        wheel = next(_BUNDLE_DIRECTORY.glob("*.whl"), None)
        if wheel is None:
            raise QgsProcessingException(
                f"{_BUNDLE_DIRECTORY} has no wheel. Install the zip that `make plugin` builds."
            )
        uv, directory = _ensure_uv(feedback), _get_environment_directory()
        python_version = (_BUNDLE_DIRECTORY / "python-version.txt").read_text().strip()
        # uv splits the path of a constraints file at spaces, so it is relative.
        packages = ["--constraint", "constraints.txt", wheel.name]
        commands = {
            "Creating the environment": [uv, "venv", "--clear", "-p", python_version, directory],
            "Installing geoliv": [uv, "pip", "install", "-p", directory, *packages],
            "Starting geoliv": [directory / _EXECUTABLE_PATH, "--version"],
        }
        environment = build_clean_environment()
        for step_count, (label, command) in enumerate(commands.items(), 1):
            feedback.setProgressText(label)
            run_process(command, feedback, environment, _BUNDLE_DIRECTORY).raise_on_failure()
            feedback.setProgress(100 * step_count / len(commands))
        (directory / _STAMP_NAME).write_text(_hash_bundle())
        return {"EXECUTABLE": str(directory / _EXECUTABLE_PATH)}


def find_executable() -> str | None:
    """Return the configured geoliv, else the plugin's own if it is complete and current."""
    name = EXECUTABLE_SETTING
    configured = os.environ.get(name) or ProcessingConfig.getSetting(name)
    if configured:
        return configured
    directory = _get_environment_directory()
    stamp = directory / _STAMP_NAME
    is_current = stamp.exists() and stamp.read_text() == _hash_bundle()
    return str(directory / _EXECUTABLE_PATH) if is_current else None


def _get_environment_directory() -> Path:
    # A QGIS profile is no place for gigabytes: on Windows it is in the roaming directory.
    location = QStandardPaths.StandardLocation.GenericDataLocation
    return Path(QStandardPaths.writableLocation(location), "geoliv-qgis", "environment")


def _hash_bundle() -> str:
    contents = (path.read_bytes() for path in sorted(_BUNDLE_DIRECTORY.glob("*")))
    return hashlib.sha256(b"".join(contents)).hexdigest()


def _ensure_uv(feedback: QgsProcessingFeedback) -> str:
    """Return uv from ``PATH``, or else download it beside the environment with QGIS's pip."""
    directory = _get_environment_directory().with_name("uv")
    # A desktop session's PATH may lack the directory of uv's own installer.
    search_directories = [*os.get_exec_path(), Path.home() / ".local/bin", directory / "bin"]
    search_path = os.pathsep.join(map(str, search_directories))
    python = _find_qgis_python()
    if python and not shutil.which("uv", path=search_path):
        feedback.setProgressText("Downloading uv")
        options = ["--only-binary", ":all:", "--upgrade", "--target", directory]
        run_process([python, "-m", "pip", "install", *options, "uv"], feedback, dict(os.environ))
    uv = shutil.which("uv", path=search_path)
    if uv is None:
        raise QgsProcessingException(
            "uv is not on PATH, and the pip of QGIS's Python could not download it. Install uv "
            "(https://docs.astral.sh/uv/), restart QGIS and run this algorithm again."
        )
    return uv


def _find_qgis_python() -> str | None:
    """Return QGIS's interpreter. On Windows and macOS, ``sys.executable`` is QGIS itself."""
    roots = Path(sys.prefix), Path(sys.executable).parent
    path = os.pathsep.join(str(root / name) for root in roots for name in ("bin", ""))
    return shutil.which("python3", path=path) or shutil.which("python", path=path)
