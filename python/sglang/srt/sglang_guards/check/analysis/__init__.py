"""Reads findings off the trace and the answers. Nothing here talks to a server."""
