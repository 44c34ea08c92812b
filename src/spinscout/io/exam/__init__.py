"""From paths to an exam: formats, scan roles and user overrides."""
