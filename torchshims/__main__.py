"""`python -m torchshims`."""

import sys

from torchshims.cli import main

sys.exit(main())
