"""Every benchmark in one run, or those named. It needs Linux, two quiet cores and about an hour."""

import argparse
import json
import platform
import subprocess
import sys
import time
from importlib import import_module
from pathlib import Path

PARTS = [
    *("checker", "timing", "hanging", "bodies", "probe_cost", "protocols", "steps", "checker_api"),
    *("transports", "scheduling", "alerts", "config", "commands", "history", "backup", "dashboard"),
    *("incidents", "availability", "holds", "scrape", "waiting", "jobs", "fleet"),
    *("editing", "live", "status"),
]
RESULTS = Path("build/bench")


def show(figures, depth=1):
    for name, value in figures.items():
        label = f"{'  ' * depth}{name}"
        if isinstance(value, dict):
            print(label)
            show(value, depth + 1)
        else:
            print(f"{label:64}{value:>14,.2f}" if isinstance(value, float) else f"{label:64}{value!s:>14}")


def main():
    parser = argparse.ArgumentParser(prog="make bench ARGS=", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parts = parser.parse_args().parts or PARTS
    if unknown := set(parts) - set(PARTS):
        parser.error(f"there is no benchmark called {min(unknown)}")
    if len(parts) == 1:
        print(f"\n{parts[0]}", flush=True)
        began = time.monotonic()
        figures = import_module(f"benchmarks.{parts[0]}").measure()
        figures["seconds that this part took"] = round(time.monotonic() - began)
        RESULTS.mkdir(parents=True, exist_ok=True)
        (RESULTS / f"{parts[0]}.json").write_text(json.dumps(figures, indent=1))
        return show(figures)
    print(platform.platform(), "Python", platform.python_version(), flush=True)
    # Each in a process of its own, so that none inherits another's memory or pinning.
    if failed := [
        part for part in parts if subprocess.run([sys.executable, "-m", "benchmarks", part]).returncode
    ]:
        sys.exit(f"failed: {', '.join(failed)}")
    return None


main()
