"""A Python class with an artifact."""

from pathlib import Path

import merlin
import scaler
from merlin.model import ModelType
from session import connect, post, report


def main() -> None:
    connect("scaler", ModelType.PYFUNC)
    Path("factor.txt").write_text("3")
    with merlin.new_model_version() as version:
        merlin.log_pyfunc_model(
            scaler.Scaler(),
            conda_env={"dependencies": [{"pip": []}]},
            code_dir=[scaler.__file__],
            artifacts={"factor": "factor.txt"},
        )
    Path("factor.txt").unlink()
    report(answer=post(merlin.deploy(version).url, value=14))


if __name__ == "__main__":
    main()
