"""Numerical routines without MRI knowledge: PCA, smoothing, statistics, interpolation and registration."""
