"""The interactive map of the report and the survey: Leaflet, ``map.js`` and ``map.css``.

``report.js`` builds the report's map with them.

``leaflet.js`` and ``leaflet.css`` are the files of Leaflet 1.9.4 (BSD 2-Clause, see
``leaflet.LICENSE``), with Unix line endings and without the source map comment.
"""

from importlib.resources import read_text


def read_map_script() -> str:
    """Return one classic script that defines ``L`` and ``GeolivMap``, to be inlined or served."""
    return f"/*!\n{_read_files('leaflet.LICENSE')}*/\n{_read_files('leaflet.js', 'map.js')}"


def read_map_stylesheet() -> str:
    """Return the stylesheet that `read_map_script` requires, to be inlined or served."""
    return _read_files("leaflet.css", "map.css")


def _read_files(*names: str) -> str:
    return "\n".join(read_text(__name__, name, encoding="utf-8") for name in names)
