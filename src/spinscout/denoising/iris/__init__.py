"""IRIS: implicit regression in a spectral subspace."""
