"""Detectors that learn healthy Z-spectra and score how far others lie from them."""
