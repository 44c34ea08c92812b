"""The Mamba block, the auto-encoder and their back ends."""
