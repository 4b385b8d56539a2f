import sys
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.bench import DATA, Bench

PARTS = [
    "importing",
    "dtw",
    "lstm",
    "smile",
    "mining",
    "milprit",
    "starting",
    "serving",
    "busy",
    "batches",
    "feeds",
    "console",
    "interfaces",
    "scale",
    "accuracy",
    "sequences",
    "ablation",
    "simulation",
    "trinf",
    "forecasts",
]

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(PARTS):
        sys.exit(f"Unknown: {', '.join(unknown)}. Choose from {', '.join(PARTS)}.")
    if not DATA.is_dir():
        sys.exit(f"The public data sets are not in {DATA}; docs/accuracy.md lists them.")
    with TemporaryDirectory(prefix="wardcast-bench-") as folder, Bench(Path(folder)) as bench:
        for part in sys.argv[1:] or PARTS:
            module = import_module(f"benchmarks.{part}")
            print(f"\n## {module.__doc__.splitlines()[0]}\n", flush=True)
            module.run(bench)
