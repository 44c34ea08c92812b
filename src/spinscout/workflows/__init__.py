"""One function per job: inputs and settings in, result files out."""
