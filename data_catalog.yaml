# The input files of each dataset. Paths are relative to this file.
default: sample

datasets:
  # A synthetic town that `geoliv init` generates. Its accuracy says nothing about real places.
  sample:
    synthetic: true
    imagery: {path: sample/imagery}
    buildings: {path: sample/buildings.parquet, units: dwellings, height: height, year: year}
    scores: {path: sample/scores.csv, column: won, year: 2024}

  # The housing paper's set-up on open data, which is downloaded on first use.
  amsterdam:
    area: Amsterdam
    imagery: {service: pdok, year: 2017}
    scores: {service: leefbaarometer, column: won}
    photos: {service: amsterdam, since: 2016-01-01, until: 2018-12-31, per_cell: 2}

  # my_city:
  #   imagery: {path: ortho/}
  #   buildings: {path: buildings.gpkg, units: dwellings, height: height}
  #   photos: {path: street_photos/}
  #   scores: {path: scores.csv, column: won, year: 2018}
