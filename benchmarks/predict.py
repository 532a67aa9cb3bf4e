"""Benchmark ``predict-grid --model`` with a cold cache, against TorchGeo on the same cells."""

from pathlib import Path
from tempfile import TemporaryDirectory

import geopandas as gpd
from timing import build_parser, measure_python, measure_torchgeo_rate, print_rates

parser = build_parser(__doc__)
parser.add_argument("--model", required=True, help="the model directory of an earlier run")
args = parser.parse_args()

with TemporaryDirectory() as temporary_directory:
    command = ["predict-grid", args.dataset, "--catalog", args.catalog, "--model", args.model]
    command += ["--out", temporary_directory, "--cache", Path(temporary_directory, "cache")]
    seconds, peak_gb = measure_python("-m", "geoliv", *command)
    rerun_seconds, _ = measure_python("-m", "geoliv", *command)
    cells = gpd.read_file(Path(temporary_directory, "prediction.gpkg"), layer="cells")

# A cell is encoded and predicted before it is found not to be built-up.
rate = (cells["prediction"].notna() | (cells["status"] == "not_built_up")).sum() / seconds
baseline_rate = measure_torchgeo_rate(args, cells[cells["status"] == "ok"], "predict")
print_rates("cells", rate, "TorchGeo", baseline_rate)
print(f"cold run {seconds:.1f} s and {peak_gb:.2f} GB, unchanged rerun {rerun_seconds:.1f} s")
