import sys

from npud.cli.main import main

sys.exit(main())
