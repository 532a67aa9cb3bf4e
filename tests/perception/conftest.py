import numpy as np
import onnx
import pandas as pd
import pytest
from PIL import Image

from geoliv import perception
from geoliv.perception.ratings import Ratings, simulate_votes
from geoliv.perception.votes import WINNERS

MEAN_COLOUR_ENCODER = """
<ir_version: 9, opset_import: ["" : 18]>
colour (uint8[n, 3, 24, 32] pixels) => (float[n, 3] vectors) {
    values = Cast<to = 1>(pixels)
    means = GlobalAveragePool(values)
    vectors = Flatten(means)
}
"""


@pytest.fixture(scope="session")
def survey_directory(tmp_path_factory):
    """120 synthetic photos on a 300 m lattice, and simulated votes that favour greener ones."""
    directory, rng = tmp_path_factory.mktemp("survey"), np.random.default_rng(0)
    green = rng.uniform(0, 1, 120)
    for index, greenness in enumerate(green):
        colour = np.array([rng.uniform(60, 190), 60 + 130 * greenness, rng.uniform(60, 190)])
        pixels = colour + rng.uniform(-55, 55, (48, 64, 1))
        Image.fromarray(pixels.astype(np.uint8)).save(directory / f"p{index}.png")
    ids, (north, east) = np.array([f"p{index}" for index in range(120)]), np.divmod(range(120), 12)
    position = {"lat": 52 + 0.0027 * north, "lon": 5 + 0.0044 * east}
    photos = pd.DataFrame({"id": ids, "path": ids + ".png", **position, "green": green})
    photos.assign(fold=east % 3).to_csv(directory / "photos.csv", index=False)
    votes = simulate_votes(Ratings(green), 10, rng)
    table = pd.DataFrame({"left": ids[votes.left], "right": ids[votes.right]})
    table = table.assign(winner=np.array(WINNERS)[votes.code], question="greener")
    table.to_csv(directory / "votes.csv", index=False)
    onnx.save(onnx.parser.parse_model(MEAN_COLOUR_ENCODER), directory / "colour.onnx")
    return directory


@pytest.fixture(scope="session")
def shared_options(survey_directory, session_cache):
    """The keyword arguments of every command on the synthetic survey."""
    encoder = str(survey_directory / "colour.onnx")
    return {"photos": survey_directory / "photos.csv", "encoder": encoder, "cache": session_cache}


@pytest.fixture
def photo_table(survey_directory):
    """The survey's photo table, with absolute paths."""
    photos = pd.read_csv(survey_directory / "photos.csv")
    return photos.assign(path=f"{survey_directory}/" + photos["path"])


@pytest.fixture(scope="session")
def model_directory(survey_directory, shared_options, tmp_path_factory):
    directory = tmp_path_factory.mktemp("model")
    perception.train(survey_directory / "votes.csv", out=directory, **shared_options)
    return directory
