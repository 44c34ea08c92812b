"""Motion correction and registration to MNI152."""
