"""A step of a model that stands still while a file named `hold` lies beside this one."""

import time
from pathlib import Path
from typing import Any


def hold(rows: Any) -> Any:
    while Path(__file__).with_name("hold").exists():
        time.sleep(0.02)
    return rows
