"""The ASL simulator."""
