"""`wardcast --help`, against `python -c "import typer"`"""

import subprocess
import sys
from pathlib import Path

from benchmarks.bench import fastest, header, row


def run(bench):
    header("--help", "importing typer", "ratio (target under 3x)")
    lines = [Path(sys.executable).with_name("wardcast"), "--help"], [sys.executable, "-c", "import typer"]
    ours, peer = (
        fastest(lambda line=line: subprocess.run(line, capture_output=True, check=True), 20)[0] for line in lines
    )
    row(f"{1e3 * ours:.0f} ms", f"{1e3 * peer:.0f} ms", f"{ours / peer:.1f}x")
