import os
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from hypothesis import settings

import geoliv
from geoliv.core.grid import Extent
from geoliv.spatial.synthetic_data import SyntheticTown
from tests.helpers import write_catalog, write_colour_encoder
from tests.mocks.server import Server

SERVICE_NAMES = [
    "pdok",
    "pdok_api",
    "leefbaarometer",
    "amsterdam",
    "panoramax",
    "mapillary",
    "flickr",
    "streetview",
    "places365",
    "bag",
    "bag_heights",
    "cbs",
    "overture",
]

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def isolate_directories(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GEOLIV_CACHE", str(tmp_path / "cache"))


@pytest.fixture(scope="session")
def encoder(tmp_path_factory):
    return write_colour_encoder(tmp_path_factory.mktemp("encoder") / "colours.onnx", 100)


@pytest.fixture(scope="session")
def photo_encoder(tmp_path_factory):
    return write_colour_encoder(tmp_path_factory.mktemp("encoder") / "colours.onnx", 60)


@pytest.fixture(scope="session")
def town_catalog(tmp_path_factory):
    """The read-only catalog of a synthetic town of 30 x 20 cells in four tiles."""
    directory = tmp_path_factory.mktemp("town")
    generator = SyntheticTown(Extent(1505, 5412, 1535, 5432))
    generator.write_imagery(directory / "imagery")
    generator.write_scores(directory / "scores.csv")
    scores = {"path": "scores.csv", "column": "won"}
    return write_catalog(directory, imagery="imagery", scores=scores, synthetic=True)


@pytest.fixture(scope="session")
def trained_cells(town_catalog, encoder, tmp_path_factory):
    """The result of `predict_grid` on `town`. Its output files are read-only."""
    directory = tmp_path_factory.mktemp("trained")
    return geoliv.predict_grid(
        catalog=town_catalog,
        encoder=encoder,
        out=directory / "out",
        cache=directory / "cache",
        workers=1,
    )


@pytest.fixture
def model(trained_cells):
    """The model directory of `trained`."""
    return Path(trained_cells.attrs["path"]).with_name("model")


@pytest.fixture
def town_copy(town_catalog):
    """Copy the files of `town` into the working directory."""
    shutil.copytree(town_catalog.parent, ".", dirs_exist_ok=True)


@pytest.fixture(scope="session")
def reference_directory():
    """The directory of real reference data, which is outside the repository."""
    directory = Path(__file__).parents[2] / "shared" / "data"
    if not directory.is_dir():
        pytest.skip("the reference data is absent")
    return directory


@pytest.fixture(scope="session")
def session_cache(tmp_path_factory):
    """A session-scoped cache directory, so that each real network is exported once."""
    return tmp_path_factory.mktemp("session_cache")


@pytest.fixture(scope="session")
def multimodal_catalog(tmp_path_factory, photo_encoder):
    """The catalog of a synthetic town whose imagery and photos each carry half of its signal."""
    directory = tmp_path_factory.mktemp("halves")
    generator = SyntheticTown(upkeep_share=0.5)
    generator.write_imagery(directory / "imagery")
    generator.write_photos(directory / "photos")
    generator.write_scores(directory / "scores.csv")
    return write_catalog(
        directory,
        imagery=directory / "imagery",
        photos={"path": directory / "photos" / "photos.csv", "encoder": photo_encoder},
        scores={"path": directory / "scores.csv", "column": "won"},
        synthetic=True,
    )


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("chromium is not on PATH")
    offline_flags = [
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
    ]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=offline_flags)


@pytest.fixture
def file_server_url(isolate_directories):
    """The base URL of a loopback HTTP server of the test's working directory."""
    command = [sys.executable, Path(__file__).with_name("file_server.py")]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
        yield f"http://127.0.0.1:{int(server.stdout.readline())}"
        server.kill()


@pytest.fixture
def start_mock_service(monkeypatch):
    """Yield a function that starts a mock service. No test can reach a real service's URL."""
    monkeypatch.setattr("geoliv.services.http_client.INITIAL_BACKOFF_SECONDS", 0.01)
    with ExitStack() as servers:

        def start_service(service, name=None):
            server = servers.enter_context(Server(service))
            if name:
                monkeypatch.setenv(f"GEOLIV_{name.upper()}_URL", server.url)
            return server

        fallback = start_service(lambda request: (404, b"this service isn't mocked"))
        for name in SERVICE_NAMES:
            monkeypatch.setenv(f"GEOLIV_{name.upper()}_URL", fallback.url)
        yield start_service
