"""The `spinscout` command."""
