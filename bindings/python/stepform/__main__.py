import sys

from stepform.cli import main

sys.exit(main())
