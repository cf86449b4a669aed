import sys

from chronoforge.cli import console

sys.exit(console())
