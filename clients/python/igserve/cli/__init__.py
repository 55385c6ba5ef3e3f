"""The `igserve` command. It imports the runtime and the exporter only for the commands that need them."""
