"""A QGIS Processing provider that runs the geoliv command line. It requires Python 3.7 or later."""


def classFactory(iface):
    """Return the plugin. ``iface`` is the desktop's interface, or None in ``qgis_process``."""
    from .plugin import GeolivPlugin

    return GeolivPlugin(iface)
