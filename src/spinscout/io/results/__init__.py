"""Atomic writing of result directories, and weight files."""
