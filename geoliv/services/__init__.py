"""Clients that download the data of external services to local files."""
