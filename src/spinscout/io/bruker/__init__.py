"""Readers for ParaVision 5.1, 6, 7 and 360 data sets."""
