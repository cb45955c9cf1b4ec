"""What `gen-ops` can do, one module each. `cli.py` registers the subcommands."""
