"""Segmentation, branches and their J-functions. Arrays in, arrays out."""
