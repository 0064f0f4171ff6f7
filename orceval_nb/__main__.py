"""`python -m orceval_nb` is `orceval`."""

from orceval_nb.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
