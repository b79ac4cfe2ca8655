"""Writes its score to a file, for a collector to report."""

import json
import sys
from pathlib import Path


def main() -> None:
    x, result = float(sys.argv[1]), Path(sys.argv[2])
    # Renaming means that the collector never sees half a file.
    draft = result.with_suffix(".draft")
    draft.write_text(json.dumps({"loss": (x - 2) ** 2}))
    draft.rename(result)


if __name__ == "__main__":
    main()
