"""`proa scheduler` beside kube-scheduler, each with the same configuration on a cluster of its own.

Run it through scripts/benchmark, as root. It prints a Markdown table.
"""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
from pathlib import Path

from peer_optuna import environment, print_table

PEER = Path(__file__).with_name("peer_scheduler.py")
CASES = {
    "1000": ["--nodes", "1000"],
    "5000": ["--nodes", "5000"],
    "constrained": ["--nodes", "1000", "--constrained"],
}


def measure(*flags: str) -> dict[str, float]:
    report = json.loads(subprocess.check_output([sys.executable, PEER, *flags]))
    return {
        "decision, µs": report["scheduling_algorithm_duration_seconds"]["mean"] * 1e6,
        "CPU for 1,000 Pods, s": report["cpu_seconds_per_1000_pods"],
        "peak MiB": report["peak_rss_mib"],
        "Pods a second": report["pods_per_second"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--proa", required=True)
    parser.add_argument("--pods", default="5000")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    args = parser.parse_args()

    table: list[dict[str, str | float]] = []
    for case in args.cases:
        flags = [*CASES[case], "--pods", args.pods]
        theirs, ours = measure(*flags), measure(*flags, "--proa", args.proa)
        ratios = {key: ours[key] / theirs[key] for key in ours}
        for name, figures in [("kube-scheduler", theirs), ("proa", ours), ("ratio", ratios)]:
            table.append({"case": case, "scheduler": name, **figures})
    print_table(table)
    print(", ".join(f"{key} {value}" for key, value in environment().items()))


if __name__ == "__main__":
    main()
