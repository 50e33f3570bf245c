"""Has bash itself expand a script, in a process that can run, write and reach nothing."""
