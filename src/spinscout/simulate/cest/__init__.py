"""The CEST simulator: a rat's head on a Bruker scanner."""
