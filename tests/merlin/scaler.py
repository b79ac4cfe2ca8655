"""A user's own model. It is a module, since the SDK's cloudpickle cannot copy Python 3.11 code."""

from pathlib import Path
from typing import Any

from merlin.model import PyFuncModel


class Scaler(PyFuncModel):
    def initialize(self, artifacts: dict[str, str]) -> None:
        self.factor = int(Path(artifacts["factor"]).read_text())

    def infer(self, request: dict[str, Any], **context: Any) -> dict[str, Any]:
        return {"scaled": request["value"] * self.factor}
