#!/bin/sh
# Run by the Dockerfile. Loading a model compiles the kernels of its steps, and between them the
# stored bundles have every kind of step.
set -eu
export NUMBA_CACHE_DIR=/opt/kernels
python -m tabserve.api.server.warmup
for models in /source/tests/format_*; do
    TABSERVE_MODELS=$models python -m tabserve.api.server.warmup
done
