"""The quality metrics of one ASL scan."""
