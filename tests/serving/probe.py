"""A model that tells how it was called. A row's first value says what to do."""

import os
import time
from pathlib import Path
from typing import Any

STALL, DROP_A_ROW, RAISE = -1, -2, -3


class Probe:
    def load(self) -> None:
        while Path("hold").exists():
            time.sleep(0.01)

    def predict(self, rows: Any) -> Any:
        """For each row: its first value, the rows of this call, and the threads allowed."""
        orders = [row[0] for row in rows]
        if STALL in orders:
            Path("stalled").write_text(f"{os.getpid()}\n")
            time.sleep(60)
        if RAISE in orders:
            raise RuntimeError("this row is cursed")
        threads = int(os.environ["OMP_NUM_THREADS"])
        return [[order, len(rows), threads] for order in orders if order != DROP_A_ROW]

    def predict_proba(self, rows: Any) -> Any:
        return [[row[0] / 10] for row in rows]
