"""`ratchet gpu-check`, from a clone that is not installed: python -m benchmarks.gpu [OPTIONS]"""

import sys

from ratchet.cli.main import main

if __name__ == "__main__":
    sys.argv.insert(1, "gpu-check")
    main()
