"""A synthetic survey, as example input for the perception functions."""

from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd

from geoliv.core.grid import RD, Extent, Grid
from geoliv.outputs.output_directory import publish_outputs
from geoliv.perception.ratings import Ratings, simulate_votes
from geoliv.perception.votes import WINNERS
from geoliv.spatial.crs import LONLAT
from geoliv.spatial.synthetic_data import SyntheticTown

_TOWN = SyntheticTown(Extent(1500, 5400, 1520, 5415))
_VOTES_PER_PHOTO = 12


def sample(folder: str | Path) -> tuple[Path, Path]:
    """Write synthetic photos of the sample town's facades, and simulated votes on their upkeep.

    Parameters
    ----------
    folder
        The output directory.

    Returns
    -------
    photos, votes : pathlib.Path
        The paths of the two CSV tables.

    Raises
    ------
    GeolivError
        If ``folder`` can't be written, or has conflicting files that geoliv didn't write.
    """
    directory = Path(folder).expanduser()
    with publish_outputs(directory, "perception sample") as staging_directory:
        _TOWN.write_photos(staging_directory / "photos")
        photos = pd.read_csv(table_path := staging_directory / "photos" / "photos.csv")
        points = gpd.GeoSeries.from_xy(photos["x"], photos["y"], crs=RD).to_crs(LONLAT)
        ids = photos["path"].to_numpy()
        photos[["path"]].assign(id=ids, lat=points.y, lon=points.x).to_csv(table_path, index=False)

        cells = Grid(RD).locate_points(photos["x"], photos["y"])
        upkeep = Ratings(_TOWN.upkeep[_TOWN.extent.get_indices(cells)])
        votes = simulate_votes(upkeep, _VOTES_PER_PHOTO, np.random.default_rng(0))
        pd.DataFrame({"left": ids[votes.left], "right": ids[votes.right]}).assign(
            winner=np.array(WINNERS)[votes.code],
            question="Which looks better kept? (synthetic photos and votes)",
        ).to_csv(staging_directory / "votes.csv", index=False)
    return directory / "photos" / "photos.csv", directory / "votes.csv"
