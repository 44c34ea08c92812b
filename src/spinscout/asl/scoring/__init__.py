"""Scores and reasons, from a scan's metrics and a reference cohort."""
