"""The arguments of each subcommand. They are apart from the commands, so that `--help` is quick."""
