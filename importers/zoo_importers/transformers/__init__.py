"""Any model that transformers can run, traced through torch."""
