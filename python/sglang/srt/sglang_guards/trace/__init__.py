"""Watches a server process from the inside, on a real or a simulated GPU, and changes nothing."""
