"""The steps that the `quantify`, `dynamic` and `ph` jobs share."""
