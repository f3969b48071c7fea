"""A run's folder and its stores, on any fsspec file system."""
