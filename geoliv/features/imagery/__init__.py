"""Aerial imagery as a feature source."""
