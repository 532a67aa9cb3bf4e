"""The status and the intervals of cells that have no photo of their own."""

import numpy as np

import geoliv
from geoliv.core.status import is_usable
from tests.helpers import write_catalog


def test_cells_without_own_photo_are_mapped_with_their_own_margins(western_photos_entry, encoder):
    write_catalog(**western_photos_entry)
    cells = geoliv.predict_grid(encoder=encoder)
    nearby = cells[cells["status"] == "nearby_photos"]
    assert len(nearby) > 0
    assert (nearby["n_photos"] > 0).all()
    assert is_usable(nearby).all()
    assert nearby[["lower", "upper", "filled"]].notna().all(axis=None)

    by_support = cells.attrs["intervals"]["by_support"]
    assert {"complete", "photos_3x3", "photos_5x5", "no_photos", "no_imagery"} <= by_support.keys()
    widths = (cells["upper"] - cells["lower"]).groupby(cells["status"]).median()
    entry = by_support["no_photos"]
    np.testing.assert_allclose(widths["no_photos"], entry["below"] + entry["above"], rtol=0.25)
