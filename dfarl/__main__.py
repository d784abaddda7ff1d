import sys

from dfarl.cli import main

sys.exit(main())
