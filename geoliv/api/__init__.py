"""The public functions, which `geoliv` exports. Each does what its command does."""
