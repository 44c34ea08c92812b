"""The search for connected regions in a detector's residuals."""
