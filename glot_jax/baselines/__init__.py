"""The linear models that a head has to beat: from labelled rows, from the classes' names, and from unlabelled rows."""
