"""The IRISDenoise module's logic, panel and result nodes."""
