"""Takes the patches to each of a server's processes, compares what they carry, and reports it."""
