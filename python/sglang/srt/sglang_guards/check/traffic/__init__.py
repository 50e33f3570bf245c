"""The requests that the check sends."""
