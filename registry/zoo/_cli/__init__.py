"""The command line: each command parses, calls one method of `Zoo`, and prints."""
