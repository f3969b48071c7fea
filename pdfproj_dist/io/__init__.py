"""Locations, folders and decoding, on any fsspec file system."""
