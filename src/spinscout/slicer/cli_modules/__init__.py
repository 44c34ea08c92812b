"""Slicer's CLI modules. Standard library only."""
