FROM python:3.11-slim

# The CPU build of torch. The default one brings gigabytes of CUDA.
RUN pip install --no-cache-dir torch==2.13.0 --index-url https://download.pytorch.org/whl/cpu

WORKDIR /app
COPY . .
# A new volume takes its owner from the folder that it is first mounted on.
RUN pip install --no-cache-dir . \
    && useradd --create-home --uid 1000 hmr \
    && for folder in hmr setup/scheduler setup/north setup/south setup/east; do \
        install -d -o hmr -g hmr "/srv/$folder"; done

USER hmr
CMD ["hmr", "--help"]
