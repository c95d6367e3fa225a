"""How each task tells whether two models give the same answers."""
