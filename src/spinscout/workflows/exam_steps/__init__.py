"""The steps of the `cest` job."""
