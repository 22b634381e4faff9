"""The subcommands that work on the daemon's own files, or run a scheduler."""
