#!/usr/bin/env bash
# Runs every test: those in Rust, and then those that put our output through other people's tools.
set -euo pipefail
cd "$(dirname "$0")"

source tests/environment.sh
cargo test --locked --workspace
pytest --numprocesses auto tests/interop
