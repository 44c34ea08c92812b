"""The steps of the `study` workflow, and the draft of its sheet."""
