"""The decode graph mode of a server: its choice, and piecewise decode."""
