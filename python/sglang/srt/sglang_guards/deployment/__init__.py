"""Scripts, manifests and commands in; a list of servers out. It starts nothing."""
