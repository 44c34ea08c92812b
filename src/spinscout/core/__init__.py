"""Value types that every layer shares: images, diagnostics, progress events and result schemas."""
