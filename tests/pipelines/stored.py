"""A pipeline whose artifacts go through the store. `python stored.py IMAGE FILE` compiles it."""

import sys

from kfp import compiler, dsl
from kfp.dsl import Dataset, Input, Output

component = dsl.component(base_image=sys.argv[1], install_kfp_package=False)


@component
def make(folder: Output[Dataset], megabytes: int) -> None:
    from pathlib import Path

    Path(folder.path, "empty").mkdir(parents=True)
    Path(folder.path, "large").write_bytes(bytes(range(256)) * 4096 * megabytes)
    Path(folder.path, "a b+c%é.txt").write_text("odd")
    folder.metadata["rows"] = 3


@component
def read(folder: Input[Dataset]) -> str:
    from pathlib import Path

    sizes = [f"{f.name}={f.is_file() and f.stat().st_size}" for f in Path(folder.path).iterdir()]
    return f"{sorted(sizes)} rows={folder.metadata['rows']}"


@dsl.pipeline
def stored(megabytes: int = 20) -> str:
    made = make(megabytes=megabytes).outputs["folder"]
    return read(folder=made).output  # type: ignore[no-any-return]


compiler.Compiler().compile(stored, sys.argv[2])
