import sys

from informer_fast.cli import main

sys.exit(main())
