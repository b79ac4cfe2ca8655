# shellcheck shell=bash
# Installs tools under target/, once, and puts them on PATH. Source it from the project's root.

TARGET=$(realpath -m "${CARGO_TARGET_DIR:-target}")

# In a folder without a Python, which would hide the one that PATH names.
uv_tool() {
  local folder=$TARGET/tools/uv
  if [[ ! -x $folder/bin/uv ]]; then
    python3 -m venv --clear "$folder.env"
    "$folder.env/bin/pip" install --quiet --upgrade --target "$folder" uv==0.13.15
  fi
  [[ $PATH == *"$folder/bin:"* ]] || PATH=$folder/bin:$PATH
}

# python_environment NAME REQUIREMENTS: a virtual environment with exactly those packages.
python_environment() {
  local folder=$TARGET/tools/$1
  uv_tool
  if ! cmp -s "$2" "$folder/requirements.txt"; then
    python3 -m venv --clear --without-pip "$folder"
    # Under PYTHONDONTWRITEBYTECODE, every import would otherwise compile its source again.
    uv pip install --quiet --system-certs --compile-bytecode --python "$folder/bin/python" \
      pip --requirement "$2"
    cp "$2" "$folder/requirements.txt"
  fi
}

# python_tools NAME REQUIREMENTS: such an environment, first on PATH.
python_tools() {
  python_environment "$@"
  PATH=$TARGET/tools/$1/bin:$PATH
}

# Both generations of Kubeflow Pipelines' SDK, which cannot share an environment.
kfp_tools() {
  python_environment kfp1 tests/requirements-kfp1.txt
  python_environment kfp2 tests/requirements-kfp2.txt
  export PROA_KFP1_PYTHON=$TARGET/tools/kfp1/bin/python
  export PROA_KFP2_PYTHON=$TARGET/tools/kfp2/bin/python
}

# KServe needs a newer protobuf than Katib allows, and Merlin's SDK has pins of its own.
serving_tools() {
  python_environment serving tests/requirements-serving.txt
  export PROA_SERVING_PYTHON=$TARGET/tools/serving/bin/python
}

merlin_tools() {
  python_environment merlin tests/requirements-merlin.txt
  export PROA_MERLIN_PYTHON=$TARGET/tools/merlin/bin/python
}

# The servers that benchmarks/peer_serving.py measures, under the names that it expects.
serving_peers() {
  python_environment venv-kserve benchmarks/requirements-kserve.txt
  python_environment venv-mlserver benchmarks/requirements-mlserver.txt
  # Its dependency is the XGBoost with GPU libraries.
  uv pip install --quiet --system-certs --python "$TARGET/tools/venv-mlserver/bin/python" \
    --no-deps mlserver-xgboost==1.7.1
}

# From here on clippy compiles the workspace's crates, so that one pass lints and builds them.
lint_while_building() {
  export RUSTC_WORKSPACE_WRAPPER=clippy-driver CLIPPY_ARGS=-Dwarnings
}

# conda_tool PROGRAM PACKAGE: a known version where micromamba can fetch one; otherwise PATH's.
conda_tool() {
  local folder=$TARGET/tools/$1
  if [[ ! -x $folder/bin/$1 ]] && command -v micromamba >/dev/null; then
    micromamba create --quiet --yes --prefix "$folder" --channel conda-forge "$2"
  fi
  PATH=$folder/bin:$PATH
}

# PyTorch, TensorBoard and Prometheus' client. PyPI's build of PyTorch would bring CUDA along.
torch_tools() {
  local folder=$TARGET/tools/torch
  if [[ ! -x $folder/bin/torchrun ]] && command -v micromamba >/dev/null; then
    micromamba create --quiet --yes --prefix "$folder" --channel conda-forge python=3.12 \
      pytorch-cpu=2.10 'libblas=*=*openblas' tensorboard=2.20 prometheus_client=0.26
  fi
  export PROA_TORCH_PYTHON=$folder/bin/python
}

test_tools() {
  kfp_tools
  serving_tools
  merlin_tools
  python_tools test tests/requirements.txt
  conda_tool kubectl kubernetes-client=1.34
  conda_tool actionlint actionlint=1.7
  torch_tools
}
