"""The grid, errors and file primitives, which depend on no other layer."""
