"""Street photos as a feature source."""
