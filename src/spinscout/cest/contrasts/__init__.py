"""Contrast maps from corrected Z-spectra."""
