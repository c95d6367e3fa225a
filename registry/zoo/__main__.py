"""`python -m zoo`."""

from zoo._cli.main import main

main()
