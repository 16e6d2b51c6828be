import sys

from hapqc.cli import main

sys.exit(main())
