"""The `torchscript` importer: traced and scripted archives, and `.pt2`."""
