"""Build the QGIS plugin's zip. Usage: ``python qgis_plugin/build.py OUTPUT_DIRECTORY``."""

import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

ROOT = Path(__file__).resolve().parents[1]
PACKAGE_NAME = "geoliv_qgis"


def build_plugin(output_directory: Path) -> Path:
    """Write the zip, which bundles geoliv's wheel, into ``output_directory``; return its path."""
    with TemporaryDirectory() as staging_directory:
        package = Path(staging_directory, PACKAGE_NAME)
        source = Path(__file__).with_name(PACKAGE_NAME)
        shutil.copytree(source, package, ignore=shutil.ignore_patterns("__pycache__"))
        shutil.copy(ROOT / "LICENSE", package)

        bundle = package / "bundle"
        command = [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps"]
        subprocess.run([*command, "--wheel-dir", bundle, ROOT], check=True)
        shutil.copy(ROOT / "constraints.txt", bundle)
        shutil.copy(ROOT / ".python-version", bundle / "python-version.txt")

        (wheel,) = bundle.glob("*.whl")
        version = wheel.name.split("-")[1]
        with (package / "metadata.txt").open("a", encoding="utf-8") as metadata:
            metadata.write(f"version={version}\n")
        stem = output_directory / f"{PACKAGE_NAME}-{version}"
        return Path(shutil.make_archive(str(stem), "zip", staging_directory))


if __name__ == "__main__":
    print(build_plugin(Path(sys.argv[1])))
