"""Runs a command, and writes the most memory that any of its processes held to `peak` in its home."""

import os
import resource
import subprocess
import sys
from pathlib import Path

if __name__ == "__main__":
    status = subprocess.run(sys.argv[1:]).returncode
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    Path(os.environ["WARDCAST_HOME"], "peak").write_text(str(peak))
    sys.exit(status)
