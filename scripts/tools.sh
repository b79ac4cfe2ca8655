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

# A known kubectl where micromamba can fetch one; otherwise whichever is on PATH.
kubectl_tool() {
  local folder=$TARGET/tools/kubectl
  if [[ ! -x $folder/bin/kubectl ]] && command -v micromamba >/dev/null; then
    micromamba create --quiet --yes --prefix "$folder" --channel conda-forge kubernetes-client=1.34
  fi
  PATH=$folder/bin:$PATH
}

test_tools() {
  kfp_tools
  python_tools test tests/requirements.txt
  kubectl_tool
}
