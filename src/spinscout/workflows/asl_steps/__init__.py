"""The steps of the `asl` and `asl-train` jobs."""
