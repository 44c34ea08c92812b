"""Readers and writers for CSV, TSV and xlsx tables."""

from spinscout.io.tables.writing import unguarded

__all__ = ["unguarded"]
