"""Corrections in pipeline order: steady state, motion, normalisation, B0 and B1."""
