"""Readers and writers for image files and their sidecars."""
