# Any Debian-like base with Python 3.11 to 3.14 and its venv module will do. See docs/containers.md.
ARG BASE_IMAGE=python:3.11-slim
FROM ${BASE_IMAGE}

# Where packages come from. Unset, the first is pip's own default.
ARG PIP_INDEX_URL
# The CPU build of torch. The default one brings gigabytes of CUDA.
ARG TORCH_INDEX_URL=https://download.pytorch.org/whl/cpu
ENV PATH=/opt/hmr/bin:$PATH
# What torch needs comes with the rest, below. Debian 12's pip rejects one of those wheels on PyTorch's index.
RUN python3 -m venv /opt/hmr && pip install --no-cache-dir --no-deps --index-url "$TORCH_INDEX_URL" torch==2.13.0

# Also encoders, formats, xgboost, catboost and lightgbm. The last needs libgomp1 in the base image.
ARG EXTRAS=serve,sql
COPY . /app
# A new volume takes its owner from the folder that it is first mounted on. Ubuntu already has a user 1000.
RUN pip install --no-cache-dir "/app[$EXTRAS]" \
    && useradd --non-unique --uid 1000 --home-dir /srv/hmr hmr \
    && for folder in hmr setup/scheduler setup/north setup/south setup/east; do \
        install -d -o 1000 -g 1000 "/srv/$folder"; done

# Stated, so that it also runs under a user id that has no account. The caches of encoders go under HOME.
ENV HOME=/srv/hmr USER=hmr
WORKDIR /srv/hmr
# By number, since Kubernetes cannot tell from a name that it is not root.
USER 1000:1000
CMD ["hmr", "--help"]
