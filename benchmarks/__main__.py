"""python -m benchmarks [--quick] [NAME...]; exits 1 if a target is missed."""

import argparse
import importlib
import pkgutil
import sys

import benchmarks
from benchmarks.bench import Bench

NAMES = [
    each.name for each in pkgutil.iter_modules(benchmarks.__path__) if each.name not in ("bench", "__main__")
]

parser = argparse.ArgumentParser()
parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(NAMES))
parser.add_argument("--quick", action="store_true", help="only prove that they run")
options = parser.parse_args()
misses = []
for name in options.names or NAMES:
    print(f"\n{name}", flush=True)
    module = importlib.import_module(f"benchmarks.{name}")
    with Bench(options.quick) as bench:
        module.run(bench)
        misses += bench.misses
sys.exit(f"\nmissed: {'; '.join(misses)}" if misses and not options.quick else 0)
