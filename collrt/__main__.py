"""`python -m collrt` is `collrt-launch`."""

import sys

from ._cli.launch.cli import main

sys.exit(main())
