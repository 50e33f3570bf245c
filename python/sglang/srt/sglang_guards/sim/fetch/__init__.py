"""Downloads the libraries that the simulation runs into the cache. Nothing here imports torch."""
