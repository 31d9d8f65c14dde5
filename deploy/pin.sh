#!/bin/bash
# Pins the image's dependencies again, with hashes for every platform. Needs uv.
# Usage: deploy/pin.sh [--upgrade]
set -euo pipefail
cd "$(dirname "$0")/.."

pin() {
    uv pip compile --quiet --universal --python-version 3.11 --generate-hashes --no-annotate \
        --custom-compile-command deploy/pin.sh "$@"
}

pin pyproject.toml --output-file deploy/requirements.txt "$@"
python3 -c 'import tomllib; print(*tomllib.load(open("pyproject.toml", "rb"))["build-system"]["requires"], sep="\n")' |
    pin - --output-file deploy/requirements-build.txt "$@"
