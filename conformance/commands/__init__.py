"""The subcommands of `distcheck`, one module each."""
