"""`python -m makeway` is the `makeway` command."""

from makeway.cli.main import main

main()
