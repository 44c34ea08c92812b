"""The subcommands of `spinscout`, one module per subject."""
