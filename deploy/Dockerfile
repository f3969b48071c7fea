# One image for the scheduler, the workers and the MLflow server. From the project's root:
#   docker build -f deploy/Dockerfile -t pdfproj:0.1.0 .
# hmmlearn has no wheel for this Python, and only the full image has a compiler.
FROM python:3.15.1 AS wheels
COPY deploy/requirements.txt .
RUN pip wheel --no-cache-dir --wheel-dir /wheels --requirement requirements.txt

FROM python:3.15.1-slim
RUN --mount=from=wheels,source=/wheels,target=/wheels pip install --no-cache-dir --no-index /wheels/*
WORKDIR /src
COPY pyproject.toml README.md ./
COPY pdfproj_dist pdfproj_dist
RUN pip install --no-cache-dir --no-deps . && pip check

# Any user id can run it: whatever is written goes to /tmp.
# Dask's own malloc setting gives freed memory straight back, which makes temporaries slow.
ENV HOME=/tmp \
    USER=pdfproj \
    NUMBA_CACHE_DIR=/tmp/numba \
    MLFLOW_DISABLE_TELEMETRY=true \
    MALLOC_TRIM_THRESHOLD_=134217728 \
    MALLOC_MMAP_THRESHOLD_=33554432 \
    DASK_DISTRIBUTED__NANNY__PRE_SPAWN_ENVIRON__MALLOC_TRIM_THRESHOLD_=134217728
WORKDIR /tmp
USER 10001:10001
CMD ["pdfproj", "--help"]
