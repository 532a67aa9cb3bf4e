"""The clients for building footprints."""
