"""Street photo clients: one module for each service, and the shared `fetching` pipeline."""
