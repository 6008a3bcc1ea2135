"""The command line: `commands/`, and what the commands share."""
