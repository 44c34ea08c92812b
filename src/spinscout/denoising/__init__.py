"""Denoising of image series: IRIS and the comparison methods."""
