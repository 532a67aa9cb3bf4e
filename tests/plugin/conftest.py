import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

ROOT = Path(__file__).parents[2]
QGIS_PYTHON = Path(os.environ.get("QGIS_PYTHON", "/usr/bin/python3"))


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    """The directory of the plugin, the inputs and the outputs."""
    directory = tmp_path_factory.mktemp("plugin") / "Súdwest-Fryslân $HOME; 'a'"
    directory.mkdir()
    return directory


@pytest.fixture(scope="module")
def qgis_environment(workspace):
    """The environment of a headless QGIS that has the built plugin and this checkout's geoliv."""
    if not QGIS_PYTHON.with_name("qgis_process").exists():
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("QGIS is not installed")
    build = [sys.executable, ROOT / "qgis_plugin/build.py", workspace]
    # QGIS splits QGIS_PLUGINPATH at semicolons.
    plugins_directory = workspace.with_name("plugins")
    shutil.unpack_archive(subprocess.check_output(build, text=True).strip(), plugins_directory)
    executable = workspace / "geoliv"
    code = f"import sys; sys.path.insert(0, {str(ROOT)!r}); import geoliv.__main__"
    executable.write_text(f"#!{sys.executable}\n{code}\n")
    executable.chmod(0o755)
    return {
        name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "QT_"))
    } | {
        # The Python in qgis_process derives its prefix from PATH.
        "PATH": f"{QGIS_PYTHON.parent}{os.pathsep}{os.environ['PATH']}",
        "QT_QPA_PLATFORM": "offscreen",
        "QGIS_CUSTOM_CONFIG_PATH": str(workspace.with_name("profile")),
        "QGIS_PLUGINPATH": str(plugins_directory),
        "XDG_DATA_HOME": str(workspace / "data"),
        "GEOLIV_EXECUTABLE": str(executable),
        "GEOLIV_CACHE": str(workspace / "cache"),
    }


@pytest.fixture
def run_qgis_process(qgis_environment):
    """A function that runs ``qgis_process`` with the plugin enabled, and returns its stdout."""
    # Debian's wrapper script adds an option of the desktop, which qgis_process 3.22 rejects.
    paths = (QGIS_PYTHON.with_name(name) for name in ("qgis_process.bin", "qgis_process"))
    executable = next(filter(Path.exists, paths))

    def run_command(*arguments):
        return subprocess.check_output([executable, *arguments], env=qgis_environment)

    run_command("plugins", "enable", "geoliv_qgis")
    return run_command


@pytest.fixture(scope="module")
def qgis(qgis_environment, workspace):
    """One QGIS process that runs `qgis_driver`."""
    command = [QGIS_PYTHON, Path(__file__).with_name("qgis_driver.py")]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(
        command, env=qgis_environment, cwd=workspace, text=True, **pipes
    ) as process:
        yield process


@pytest.fixture(scope="module")
def run_algorithm(qgis):
    """A function that sends a request to `qgis`, and returns the reply as a namespace."""

    def send_request(algorithm, parameters, succeeds=True, **request):
        request |= {"algorithm": algorithm, "parameters": parameters}
        print(json.dumps(request, default=str), file=qgis.stdin, flush=True)
        reply = SimpleNamespace(**json.loads(qgis.stdout.readline()))
        assert reply.succeeded == succeeds, reply.log
        assert "Traceback" not in reply.log, reply.log
        return reply

    return send_request
