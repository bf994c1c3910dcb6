import sys

from keepmark.cli.main import main

sys.exit(main())
