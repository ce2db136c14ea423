# The default image does everything. `--target serving` only serves compiled models, at half the size.
ARG PYTHON_IMAGE=python:3.14-slim

FROM ${PYTHON_IMAGE} AS build
WORKDIR /source
RUN python -m venv /opt/tabserve
COPY . .
RUN /opt/tabserve/bin/pip install --no-cache-dir --constraint constraints.txt ".[parquet,postgres]"

FROM build AS build-serving
RUN /opt/tabserve/bin/pip uninstall --yes --quiet \
    imbalanced-learn jinja2 narwhals pandas pip polars polars-runtime-32 pyarrow \
    pygments python-dateutil pyyaml scikit-learn scipy \
    && find /opt/tabserve \( -type d -name tests -o -name '*.pyi' \) -prune -exec rm -r {} +

FROM ${PYTHON_IMAGE} AS base
# A volume that is mounted here takes this owner, so the server can keep an SQLite journal in it.
RUN install -d -o 10001 -g 10001 -m 700 /journal && install -d -o 10001 -g 10001 /opt/kernels
# The file system may be read-only, so all else that is written goes under /tmp.
ENV PATH=/opt/tabserve/bin:$PATH \
    HOME=/tmp \
    NUMBA_CACHE_DIR=/tmp/numba \
    PYTHONUNBUFFERED=1 \
    TABSERVE_HOST=0.0.0.0
USER 10001:10001
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=30s \
    CMD ["python", "-c", "import os, urllib.request as u; u.urlopen(f'http://127.0.0.1:{os.environ.get(\"TABSERVE_PORT\") or 8000}/ready')"]
# The kernels are compiled when the image is built. numba reads them only from a folder it can write.
CMD ["sh", "-c", "cp -R /opt/kernels/. \"$NUMBA_CACHE_DIR\"; exec tabserve serve"]

FROM base AS serving
# Without Pygments, the commands' help is plain text.
ENV TYPER_USE_RICH=0
COPY --from=build-serving /opt/tabserve /opt/tabserve
RUN --mount=from=build,source=/source,target=/source sh /source/deploy/compile-kernels.sh

FROM base AS full
COPY --from=build /opt/tabserve /opt/tabserve
RUN --mount=from=build,source=/source,target=/source sh /source/deploy/compile-kernels.sh
