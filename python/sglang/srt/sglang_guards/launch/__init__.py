"""Turns the user's command and model into a running, traced server."""
