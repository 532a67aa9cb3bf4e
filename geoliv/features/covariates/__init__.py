"""Covariates: user-supplied predictors from tables, vector files and rasters."""
