"""Perception scores from pairwise votes or ratings: ranking, training on photos, and mapping."""

import lazy_loader

# The functions load on first use, so that `geoliv --help` imports no numerical library.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
