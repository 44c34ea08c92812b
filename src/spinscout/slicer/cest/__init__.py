"""The CESTAnomaly module's logic, panel and result nodes."""
