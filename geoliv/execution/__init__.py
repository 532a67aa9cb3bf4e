"""Jobs, the cache, devices, progress and cancellation."""
