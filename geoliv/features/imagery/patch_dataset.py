"""A torch dataset of imagery patches and their scores."""

from typing import Any

import pandas as pd
import torch
from torch.utils.data import Dataset

from geoliv.features.imagery.mosaic import Mosaic
from geoliv.features.imagery.patches import PatchReader

CACHED_PAGE_COUNT = 256
"""About 1 GB, or 256 km², so that a shuffled epoch over one city resamples each page once."""


class PatchDataset(Dataset[dict[str, Any]]):
    """The patch of each scored cell, read lazily.

    An item has the keys ``image`` (uint8, 3 x 500 x 500), ``score`` (float32) and ``cell_id``.

    Parameters
    ----------
    mosaic
        The imagery.
    scores
        One row per item, with the columns ``col``, ``row`` and ``observed``.
    """

    def __init__(self, mosaic: Mosaic, scores: pd.DataFrame) -> None:
        self.reader = PatchReader(mosaic, CACHED_PAGE_COUNT)
        self.cells = scores[["col", "row"]].to_numpy()
        self.scores = torch.tensor(scores["observed"].to_numpy(), dtype=torch.float32)
        self.cell_ids = mosaic.grid.format_ids(scores).tolist()

    def __len__(self) -> int:
        return len(self.cell_ids)

    def __getitem__(self, index: int) -> dict[str, Any]:
        image = torch.from_numpy(self.reader.read_patch(*self.cells[index]))
        return {"image": image, "score": self.scores[index], "cell_id": self.cell_ids[index]}
