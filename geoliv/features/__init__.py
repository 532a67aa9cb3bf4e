"""Feature sources, and the pooling of their vectors into features for each cell."""
