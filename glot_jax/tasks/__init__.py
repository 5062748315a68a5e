"""One object for each kind of task: all that the rest of the library needs to know of it."""
