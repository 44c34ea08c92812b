"""The Bayesian test for low-contrast strokes."""
