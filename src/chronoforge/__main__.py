import sys

from chronoforge.cli import main

sys.exit(main())
