"""Files and folders that only their owner can read, for patient data."""

import os
from pathlib import Path
from typing import IO


def private_file(path: Path) -> IO[bytes]:
    """Also where it replaces a file that others could read."""
    if path.is_file():
        path.chmod(0o600)
    return open(path, "wb", opener=lambda name, flags: os.open(name, flags, 0o600))


def private_folder(path: Path) -> Path:
    path.mkdir(parents=True, exist_ok=True, mode=0o700)
    return path
