"""Measure the sensitivity of predictions to radiometric differences between flights.

Models are trained on the unmodified imagery. The perturbations differ from the augmentations that
training uses.
"""

import argparse
import json
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import rasterio
from scipy.ndimage import gaussian_filter

import geoliv
from geoliv.config import read_dataset
from geoliv.estimators.ridge import fit_ridge
from geoliv.evaluation.metrics import compute_kendall_tau, predict_out_of_fold
from geoliv.spatial.tiles import find_tiles
from geoliv.workflow.input_loading import load_inputs
from geoliv.workflow.request import resolve_request
from geoliv.workflow.sources import build_imagery_source
from geoliv.workflow.targets import build_folds, load_targets

PERTURBATIONS = {
    "brighter": lambda pixels: 255 * (pixels / 255) ** 0.75 + 10,
    "warmer": lambda pixels: pixels * [[[1.12]], [[1.03]], [[0.85]]],
    "softer": lambda pixels: gaussian_filter(pixels, 1, axes=(1, 2)),
    "all three": lambda pixels: PERTURBATIONS["brighter"](
        PERTURBATIONS["warmer"](PERTURBATIONS["softer"](pixels))
    ),
}


def write_perturbed_tiles(tiles: list[str], name: str, directory: Path) -> Path:
    """Write copies of the 8-bit ``tiles`` with perturbation ``name``, and return their catalog."""
    directory.mkdir()
    for tile in tiles:
        with rasterio.open(tile) as source:
            pixels, profile = PERTURBATIONS[name](source.read().astype("f4")), source.meta
        with rasterio.open(directory / Path(tile).name, "w", **profile, tiled=True) as target:
            target.write(pixels.round().clip(0, 255).astype(np.uint8))
    (catalog := directory / "c.yaml").write_text(json.dumps({"datasets": {name: {"imagery": "."}}}))
    return catalog


def print_sensitivity(
    catalog: Path, dataset: str, perturbed_catalogs: dict[str, Path], working_directory: Path
) -> None:
    """Print the change in predictions and tau for each of ``perturbed_catalogs``."""
    cache = working_directory / "cache"
    options, model = {"catalog": catalog, "cache": cache}, working_directory / "trained"
    before = geoliv.predict_grid(dataset, out=model, **options)
    scored, strengths = before["observed"].notna(), before.attrs["settings"].values()

    request, context = resolve_request(dataset, options)
    inputs = load_inputs(request.dataset, None, context)
    targets = load_targets(inputs, context)
    folds = build_folds(inputs, targets, request.training)
    source = build_imagery_source(inputs, request.training, context)
    directions = source.compute_nuisance_directions(targets.table, context)
    observed, cell_ids = targets.table["observed"].to_numpy(), inputs.grid.format_ids(targets.table)
    features = geoliv.extract_features(dataset, **options).loc[cell_ids].to_numpy()

    def compute_held_out_tau(test_features: np.ndarray) -> float:
        def predict(train: np.ndarray, test: np.ndarray) -> np.ndarray:
            ridge = fit_ridge(features[train], observed[train], strengths, directions)[0]
            return ridge(test_features[test])

        return compute_kendall_tau(observed, predict_out_of_fold(folds, predict))

    for name, perturbed_catalog in perturbed_catalogs.items():
        perturbed = {"catalog": perturbed_catalog, "cache": cache}
        after = geoliv.predict_grid(model=model, out=working_directory / "perturbed", **perturbed)
        test_features = geoliv.extract_features(**perturbed).loc[cell_ids].to_numpy()
        shift = (after["prediction"] - before["prediction"]) / observed.std()
        change = compute_held_out_tau(test_features) - compute_held_out_tau(features)
        print(
            f"{dataset}, {name}: the mean shifts by {shift[scored].mean():+.3f} SD in scored cells "
            f"and {shift.mean():+.3f} in all, tau by {change:+.3f}; "
            f"{(after['status'][scored] == 'unfamiliar').mean():.1%} of scored cells are unfamiliar"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("catalog", type=Path)
    parser.add_argument("datasets", nargs="+", help="datasets that share their imagery")
    args = parser.parse_args()
    imagery = read_dataset(args.catalog, args.datasets[0])[1].imagery
    tile_paths = [tile for path in imagery.path for tile in find_tiles(path)]
    with TemporaryDirectory() as temporary_directory:
        catalogs = {
            name: write_perturbed_tiles(tile_paths, name, Path(temporary_directory, name))
            for name in PERTURBATIONS
        }
        for dataset in args.datasets:
            print_sensitivity(args.catalog, dataset, catalogs, Path(temporary_directory))
