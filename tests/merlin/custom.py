"""A container of the user's own, with variables and a secret."""

from pathlib import Path
from typing import Any

import merlin
from merlin.model import ModelType
from merlin.mounted_mlp_secret import MountedMLPSecret
from merlin.protocol import Protocol
from session import connect, post, refusal, report

PREDICTOR = Path(__file__).parents[1] / "serving/predictor.py"
VARIABLES = ["TAG", "PASSWORD", "CARAML_MODEL_NAME", "CARAML_MODEL_VERSION"]


def main() -> None:
    connect("own", ModelType.CUSTOM)
    project = merlin.active_project()
    Path("model").mkdir()
    Path("model/weights").write_text("1 2 3")
    with merlin.new_model_version() as version:
        merlin.log_custom_model("python:3.11", "model", command="python3", args=str(PREDICTOR))

    def deploy(tag: str) -> Any:
        secrets = [MountedMLPSecret("database", "PASSWORD")]
        endpoint = merlin.deploy(version, env_vars={"TAG": tag}, secrets=secrets)
        return post(endpoint.url, variables=VARIABLES, files=True)

    missing = refusal(lambda: deploy("none"))
    upi = refusal(lambda: merlin.deploy(version, protocol=Protocol.UPI_V1))
    project.create_secret("database", "correct-horse")
    answers = [deploy("a")]
    project.update_secret("database", "battery-staple")
    answers.append(deploy("a"))
    secrets = [project.list_secret()]
    project.delete_secret("database")
    report(missing=missing, upi=upi, answers=answers, secrets=[*secrets, project.list_secret()])


if __name__ == "__main__":
    main()
