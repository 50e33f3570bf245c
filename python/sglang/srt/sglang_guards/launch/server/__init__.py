"""The server's arguments, ports and processes."""
