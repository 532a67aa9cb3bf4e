"""Analysis of finished maps: zonal summaries, change detection and feature attribution."""
