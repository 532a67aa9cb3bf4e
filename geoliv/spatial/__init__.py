"""Geospatial I/O and geometry: tables, vector and raster files, CRSs and joins to the grid."""
