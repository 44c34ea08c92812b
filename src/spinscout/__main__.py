"""`python -m spinscout` is the `spinscout` command."""

from spinscout.cli.main import main

if __name__ == "__main__":
    main()
