"""A transformer on KServe's own server, which reads the arguments that KServe would give it."""

from typing import Any

import kserve
import uvicorn
from kserve.model_server import parser


class LoopbackConfig(uvicorn.Config):
    """ModelServer has no host option, and would listen on every interface."""

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options | {"host": "127.0.0.1"})


class Transformer(kserve.Model):
    def preprocess(self, payload: Any, headers: Any = None) -> Any:
        return {"instances": [patient["measures"] for patient in payload["instances"]]}

    def postprocess(self, result: Any, headers: Any = None) -> Any:
        return {"progress": result["predictions"]}


def main() -> None:
    uvicorn.Config = LoopbackConfig
    model = Transformer(parser.parse_known_args()[0].model_name)
    model.ready = True
    kserve.ModelServer(enable_grpc=False).start([model])


if __name__ == "__main__":
    main()
