"""Device selection, thread limits, kernel compilation and the optimiser."""
