"""Follows a command through the programs that wrap it, down to the servers that it starts."""
