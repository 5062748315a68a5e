"""Users' files and the named data sets → rows."""
