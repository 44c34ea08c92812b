"""MRML nodes, views and plots."""
