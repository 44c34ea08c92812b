"""Readers and writers for ASL scans and references."""
