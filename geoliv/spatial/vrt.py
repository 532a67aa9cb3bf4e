"""Parsing of VRTs that only mosaic whole files, as ``gdalbuildvrt`` writes them."""

from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element, parse

from affine import Affine

_SOURCE_TAGS = {"SimpleSource", "ComplexSource"}
_VALUE_PRESERVING_CHILDREN = {
    "VRTDataset": {"SRS", "GeoTransform", "Metadata", "OverviewList", "VRTRasterBand"},
    "VRTRasterBand": {"ColorInterp", "Description", "Histograms", "Metadata", "NoDataValue"}
    | _SOURCE_TAGS,
    **dict.fromkeys(
        _SOURCE_TAGS,
        frozenset(["SourceFilename", "SourceBand", "SourceProperties", "SrcRect", "DstRect"])
        | {"NODATA", "UseMaskBand"},
    ),
}
"""For each XML tag, the child tags that do not modify the sources' pixel values."""


class VrtSource(NamedTuple):
    """A file that a VRT references.

    Attributes
    ----------
    path
        The file, resolved against the VRT's directory if it is relative to the VRT.
    shape
        Height and width of the source window, which starts at pixel (0, 0).
    transform
        From the file's pixel coordinates to the VRT's.
    nodata
        The value that the VRT treats as transparent in this source.
    """

    path: str
    shape: tuple[float, float]
    transform: Affine
    nodata: float | None


def read_simple_sources(location: str) -> list[VrtSource]:
    """Read the sources of the VRT file at ``location``, topmost layer first.

    Returns
    -------
    list of VrtSource
        Empty if the VRT crops a source, modifies pixel values or reorders bands.
    """
    root = parse(location).getroot()
    if any(
        "subClass" in element.attrib
        or child.tag not in _VALUE_PRESERVING_CHILDREN.get(element.tag, [child.tag])
        for element in root.iter()
        for child in element
    ):
        return []
    try:
        first_band, *other_bands = (
            [
                _parse_source(root, element, band_number, location)
                for element in band
                if element.tag in _SOURCE_TAGS
            ]
            for band_number, band in enumerate(root.findall("VRTRasterBand"), 1)
        )
    except ValueError:
        return []
    return first_band[::-1] if all(sources == first_band for sources in other_bands) else []


def _parse_source(root: Element, element: Element, band_number: int, location: str) -> VrtSource:
    *source_offset, width, height = _parse_rectangle(element, "SrcRect")
    x, y, target_width, target_height = _parse_rectangle(element, "DstRect")
    max_x = float(root.get("rasterXSize", "")) - target_width
    max_y = float(root.get("rasterYSize", "")) - target_height
    is_inside = -0.5 <= x <= max_x + 0.5 and -0.5 <= y <= max_y + 0.5
    is_same_band = element.findtext("SourceBand", "1") == str(band_number)
    if any(source_offset) or not is_inside or not is_same_band:
        raise ValueError(f"a source of band {band_number} is cropped or reads another band")
    filename = next(element.iter("SourceFilename"))
    path = filename.text or ""
    if filename.get("relativeToVRT") == "1":
        path = str(Path(location).parent / path.replace("\\", "/"))
    scaling = Affine.scale(target_width / width, target_height / height)
    nodata = element.findtext("NODATA")
    return VrtSource(
        path, (height, width), Affine.translation(x, y) @ scaling, float(nodata) if nodata else None
    )


def _parse_rectangle(element: Element, tag: str) -> list[float]:
    rectangle = next(element.iter(tag), Element(tag))
    return [float(rectangle.get(key, "")) for key in ("xOff", "yOff", "xSize", "ySize")]
