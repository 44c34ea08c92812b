"""Signal equations, without tissue values."""
