"""Simulators of CEST exams of rats and ASL scans of adults, with their ground truth."""
