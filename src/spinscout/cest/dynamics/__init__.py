"""Contrast agents: time courses and ratiometric pH."""
