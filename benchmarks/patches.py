"""Benchmark reading all scored patches in random order with a cold cache, against TorchGeo."""

from tempfile import TemporaryDirectory

from timing import build_parser, measure_torchgeo_rate, print_rates, time_call
from torch.utils.data import DataLoader

import geoliv

args = build_parser(__doc__).parse_args()

with TemporaryDirectory() as temporary_directory:
    options = {"catalog": args.catalog, "cache": temporary_directory}
    elapsed, patch_count = time_call(
        lambda: sum(
            len(batch["image"])
            for batch in DataLoader(geoliv.patches(args.dataset, **options), 4, shuffle=True)
        )
    )
    cells = geoliv.join(args.dataset, out=temporary_directory, **options)

print_rates(
    "patches", patch_count / elapsed, "TorchGeo", measure_torchgeo_rate(args, cells, "read")
)
