"""Writers of maps, QGIS projects and reports, and their publication in an output directory."""
