"""`python -m batchload`."""

import sys

from batchload.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
