"""The stages of a run, from a dataset to its maps."""
