"""How long the pages of a large Experiment and a large run take to draw, and how much they weigh.

Each is timed in headless Chromium, from the start of the navigation to the first frame with every
chart, on a fresh engine and then again.
"""

import argparse
import json
import shutil
import statistics
import tempfile
from pathlib import Path
from typing import Any

from playwright.sync_api import Page, sync_playwright
from trials import Engine, fresh_engine

NEXT_FRAME = (
    "new Promise((then) => requestAnimationFrame(() => setTimeout(() => then(performance.now()))))"
)
BYTES = "performance.getEntriesByType('navigation')[0].decodedBodySize"


def experiment(engine: Engine, trials: int) -> str:
    space = "-p lr=log:1e-5..1e-1 -p decay=0.0..1.0 -p depth=2..12 -p opt=sgd,adam".split()
    script = "echo loss=1{decay}; echo loss={decay} # {lr} {depth} {opt}"
    flags = ["--minimize", "loss", "--algorithm", "random", "--trials", str(trials), *space]
    made = json.loads(engine.output("tune", *flags, "-o", "json", "--", "sh", "-c", script))
    return f"experiments/default/{made['metadata']['name']}"


def run(engine: Engine, tasks: list[dict[str, Any]]) -> str:
    step = {"name": "step", "container": {"image": "busybox:1", "command": ["true"]}}
    main = {"name": "main", "dag": {"tasks": [task | {"template": "step"} for task in tasks]}}
    workflow = {"apiVersion": "argoproj.io/v1alpha1", "kind": "Workflow"}
    spec = {"entrypoint": "main", "templates": [main, step]}
    file = engine.home / "workflow.yaml"
    file.write_text(json.dumps(workflow | {"metadata": {"generateName": "w-"}, "spec": spec}))
    made = json.loads(engine.output("run", str(file), "--no-cache", "-o", "json"))
    return f"runs/default/{made['metadata']['name']}"


def draw(page: Page, url: str) -> tuple[float, int]:
    page.goto(url, wait_until="commit")
    page.wait_for_selector("body[data-drawn]", state="attached")
    drawn = page.evaluate(NEXT_FRAME), page.evaluate(BYTES)
    page.goto("about:blank")
    return drawn


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--proa", type=Path, required=True)
    parser.add_argument("--repeats", type=int, default=5)
    args = parser.parse_args()
    chain = [{"name": f"s{n}", "dependencies": [f"s{n - 1}"][:n]} for n in range(1000)]
    layers = [
        {"name": f"s{n}", "dependencies": [f"s{m}" for m in (n - 20, n - 21) if m >= 0]}
        for n in range(1000)
    ]
    with (
        tempfile.TemporaryDirectory() as parent,
        fresh_engine(args.proa, Path(parent)) as engine,
        sync_playwright() as playwright,
    ):
        paths = {f"Experiment of {n:,} trials": experiment(engine, n) for n in (1000, 10_000)}
        paths["Run of 1,000 steps in a chain"] = run(engine, chain)
        paths["Run of 1,000 steps in layers"] = run(engine, layers)
        for count in 100, 1000:
            loop = [{"name": "each", "withSequence": {"count": str(count)}}]
            paths[f"Run of a loop of {count:,} steps"] = run(engine, loop)
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        print("| Page | First look, ms | Again, ms | HTML, KiB |\n|---|---|---|---|")
        for name, path in paths.items():
            looks = []
            for _ in range(args.repeats):
                engine.output("stop")
                base = engine.output("ui").strip()
                # As for a user, who comes from another page.
                draw(page, base)
                looks.append((draw(page, base + path), draw(page, base + path)))
            first, again = (statistics.median(look[at][0] for look in looks) for at in (0, 1))
            print(
                f"| {name} | {first:.0f} | {again:.0f} | {looks[0][0][1] / 1024:.0f} |", flush=True
            )


if __name__ == "__main__":
    main()
