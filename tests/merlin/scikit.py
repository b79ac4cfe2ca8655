"""A scikit-learn model, and one whose file is no model."""

import tempfile
from pathlib import Path

import merlin
from merlin.model import ModelType
from session import connect, post, refusal, report, trained


def main() -> None:
    connect("kernel", ModelType.SKLEARN)
    with merlin.new_model_version() as version:
        merlin.log_model(model_dir=str(trained("sklearn")))
    answer = post(merlin.deploy(version).url)

    merlin.set_model("corrupt", ModelType.XGBOOST)
    with merlin.new_model_version() as corrupt, tempfile.TemporaryDirectory() as folder:
        Path(folder, "model.bst").write_bytes(trained("small/model.bst").read_bytes()[:900])
        merlin.log_model(model_dir=folder)
    report(answer=answer, corrupt=refusal(lambda: merlin.deploy(corrupt)))


if __name__ == "__main__":
    main()
