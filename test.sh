#!/usr/bin/env bash
# Runs every test: those in Rust, those that put our output through other people's tools, and
# those of the Python package.
set -euo pipefail
cd "$(dirname "$0")"

source tests/environment.sh
cargo test --locked --workspace
pytest --numprocesses auto tests/interop

# The wheel is tested away from the checkout, so that it cannot lean on the sources.
outside=$(mktemp -d)
trap 'rm -rf "$outside"' EXIT
maturin build --locked --profile dev --strip --manifest-path python/Cargo.toml --out "$outside"
pip install --quiet --force-reinstall --no-deps "$outside"/*.whl
cp python/tests/*.py examples/{generate.py,tiny_cnn.tflite} tests/decoders/*_llama.onnx "$outside"
(cd "$outside" && pytest)

# PyTorch and TensorFlow need other versions of NumPy than Arm's tools do.
python3 -m venv .venv/frameworks
frameworks=$PWD/.venv/frameworks/bin
"$frameworks/pip" install --quiet --requirement python/tests/requirements-frameworks.txt
"$frameworks/pip" install --quiet --force-reinstall --no-deps "$outside"/*.whl
cp -r python/tests/frameworks examples README.md docs/python.md "$outside"
(cd "$outside" && "$frameworks/pytest" --numprocesses 2 --dist loadfile frameworks)
