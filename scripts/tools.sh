# shellcheck shell=bash
# Installs tools under target/, once, and puts them on PATH. Source it from the project's root.

TARGET=$(realpath -m "${CARGO_TARGET_DIR:-target}")

# python_tools NAME REQUIREMENTS: a virtual environment with exactly those packages.
python_tools() {
  local folder=$TARGET/tools/$1
  if ! cmp -s "$2" "$folder/requirements.txt"; then
    python3 -m venv --clear "$folder"
    "$folder/bin/pip" install --quiet --requirement "$2"
    cp "$2" "$folder/requirements.txt"
  fi
  PATH=$folder/bin:$PATH
}

# A known kubectl where micromamba can fetch one; otherwise whichever is on PATH.
kubectl_tool() {
  local folder=$TARGET/tools/kubectl
  if [[ ! -x $folder/bin/kubectl ]] && command -v micromamba >/dev/null; then
    micromamba create --quiet --yes --prefix "$folder" --channel conda-forge kubernetes-client=1.34
  fi
  PATH=$folder/bin:$PATH
}
