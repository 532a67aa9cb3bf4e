"""Imagery at a URL, served by a process on loopback."""

import subprocess
import sys

import pytest

import geoliv
from geoliv.core.errors import InputError
from tests.helpers import make_solid_image, write_catalog, write_raster


def test_modified_remote_tile_is_reencoded(file_server_url, encoder):
    write_catalog(imagery=f"{file_server_url}/a.tif?key=secret")
    for level in (70, 140):
        write_raster("a.tif", make_solid_image([level] * 3, 200, 300), 150_000, 541_000)
        code = f"import geoliv; print(float(geoliv.encode(encoder={encoder!r}).mean()))"
        assert float(subprocess.check_output([sys.executable, "-c", code])) == level


def test_url_query_is_redacted_from_error(file_server_url):
    write_catalog(imagery=f"{file_server_url}/absent.tif?key=secret")
    with pytest.raises(InputError, match=r"absent\.tif can't be read") as error:
        geoliv.mosaic()
    assert "secret" not in str(error.value)
