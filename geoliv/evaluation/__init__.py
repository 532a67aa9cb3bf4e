"""Spatial folds, metrics, prediction intervals and the area of applicability."""
