"""The library's lesion interface: it connects corrected spectra to the detectors and to model files."""
