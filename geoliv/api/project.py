"""Creation of a project directory with a catalog and synthetic data."""

from pathlib import Path
from tempfile import TemporaryDirectory

from geoliv.config import DEFAULT_CATALOG
from geoliv.core.errors import OutputError
from geoliv.core.files import write_if_missing
from geoliv.spatial.synthetic_data import SyntheticTown

CATALOG = """\
# The input files of each dataset. Paths are relative to this file.
default: sample

datasets:
  # A synthetic town that `geoliv init` generates. Its accuracy says nothing about real places.
  sample:
    synthetic: true
    imagery: {path: sample/imagery}
    buildings: {path: sample/buildings.parquet, units: dwellings, height: height, year: year}
    scores: {path: sample/scores.csv, column: won, year: 2024}

  # The housing paper's set-up on open data, which is downloaded on first use.
  amsterdam:
    area: Amsterdam
    imagery: {service: pdok, year: 2017}
    scores: {service: leefbaarometer, column: won}
    photos: {service: amsterdam, since: 2016-01-01, until: 2018-12-31, per_cell: 2}

  # my_city:
  #   imagery: {path: ortho/}
  #   buildings: {path: buildings.gpkg, units: dwellings, height: height}
  #   photos: {path: street_photos/}
  #   scores: {path: scores.csv, column: won, year: 2018}
"""


def init(directory: str | Path) -> Path:
    """Create a project: ``data_catalog.yaml`` and the synthetic dataset ``sample/``.

    No existing file is changed. A synthetic ``sample/`` without buildings gains them.

    Parameters
    ----------
    directory
        The project directory. It is created if it does not exist.

    Returns
    -------
    pathlib.Path
        The path of the catalog.

    Raises
    ------
    OutputError
        If ``directory`` is not writable.
    """
    directory = Path(directory).expanduser()
    catalog_path, sample_directory = directory / DEFAULT_CATALOG, directory / "sample"
    town, buildings_path = SyntheticTown(), sample_directory / "buildings.parquet"
    try:
        directory.mkdir(parents=True, exist_ok=True)
        if not sample_directory.exists():
            with TemporaryDirectory(prefix=".geoliv-", dir=directory) as temporary_directory:
                (staging_directory := Path(temporary_directory, "sample")).mkdir()
                town.write_imagery(staging_directory / "imagery")
                town.write_scores(staging_directory / "scores.csv")
                staging_directory.rename(sample_directory)
        if any(sample_directory.glob("imagery/synthetic_*.tif")):
            write_if_missing(buildings_path, town.write_buildings, "the argument DIR")
        if not catalog_path.exists():
            catalog_path.write_text(CATALOG, encoding="utf-8")
    except OSError as error:
        raise OutputError(
            f"{directory} can't be written ({error}). Choose another directory."
        ) from error
    return catalog_path
