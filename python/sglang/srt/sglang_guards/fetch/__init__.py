"""Downloads what a check needs from the package index, into the cache."""
