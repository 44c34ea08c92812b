"""The ASLQC module's logic, panel and result nodes."""
