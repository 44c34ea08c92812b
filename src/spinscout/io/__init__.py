"""Readers and writers. Every format becomes a `Scan`, and scans become an `Exam`."""
