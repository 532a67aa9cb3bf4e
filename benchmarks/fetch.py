"""Request throughput against mock services with 100 ms of latency, compared with one connection.

Run ``python -m benchmarks.fetch`` from the repository root, so that it can import the mocks.
"""

from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

import geoliv
from benchmarks.timing import print_rates, time_call
from geoliv.spatial.synthetic_data import SyntheticTown
from tests.helpers import write_catalog
from tests.mocks.dutch import MockImageryService
from tests.mocks.photos import MockPanoramax, generate_photos
from tests.mocks.server import Request, Server, encode_jpeg

AREA = {"area": [150_200, 540_200, 157_800, 545_800], "grid": {"crs": "EPSG:28992"}}


class CachedImageryService(MockImageryService):
    """Renders one image only, so that the mock doesn't compete with the client for the CPU."""

    @cache  # noqa: B019
    def get_cached_image(self) -> bytes:
        """Return the first tile of the synthetic town as JPEG data."""
        return encode_jpeg(
            self.render_image((150_000, 540_000, 151_000, 541_000), self.crs, 1000, 1000)
        )

    def __call__(self, request: Request) -> object:
        """Respond to every GetMap request with the cached image."""
        return self.get_cached_image() if "bbox" in request.query else super().__call__(request)


with TemporaryDirectory() as temporary_directory:
    SyntheticTown().write_imagery(Path(temporary_directory, "town"))
    mocks = {
        "imagery": ("pdok", CachedImageryService(Path(temporary_directory, "town"))),
        "photos": ("panoramax", MockPanoramax(generate_photos(150, (5.33, 52.86, 5.4, 52.89)))),
    }
    for input_name, (service, mock) in mocks.items():
        rates = []
        with Server(mock) as server:
            server.delay = 0.1
            for overrides in ({"connections": 1}, {}):
                server.requests.clear()
                entry = {input_name: {"service": service, "url": server.url, **overrides}}
                catalog, downloads = (
                    write_catalog(temporary_directory, **entry, **AREA),
                    Path(temporary_directory, f"{len(rates)}"),
                )
                fetch = partial(
                    geoliv.fetch, catalog=catalog, out=downloads / input_name, downloads=downloads
                )
                elapsed, _ = time_call(fetch)
                rates.append(len(server.requests) / elapsed)
        print_rates(f"requests for {input_name}", rates[1], "one at a time", rates[0])
