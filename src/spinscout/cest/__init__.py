"""From saturated frames to corrected Z-spectra and quantitative maps."""
