"""How to use a finished graph: its task, its labels, and the values that its inputs may hold."""
