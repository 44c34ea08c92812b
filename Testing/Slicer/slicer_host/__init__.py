"""A test double of the Slicer application, around slicer-core's real scene, logics, slice pipeline and CLI runner."""
