"""Urban morphology from building footprints and their attributes."""
