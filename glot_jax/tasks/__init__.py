"""One object for each kind of task: its targets, output layer, loss, metrics and answers."""
