FROM python:3.11-slim

ENV PIP_NO_CACHE_DIR=1 \
    WARDCAST_HOME=/data \
    NUMBA_CACHE_DIR=/var/cache/wardcast

# LightGBM links to OpenMP.
RUN apt-get update && apt-get install -y --no-install-recommends libgomp1 && rm -r /var/lib/apt/lists/*

# The default build of torch for Linux brings 3 GB of CUDA libraries.
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
RUN pip install --no-deps --index-url $TORCH_INDEX torch==2.13.0
COPY pyproject.toml constraints.txt README.md /src/
COPY app /src/app
COPY migrations /src/migrations
RUN pip install -c /src/constraints.txt /src \
    && rm -r /src \
    && useradd --system --uid 10001 --create-home wardcast \
    && install -d -o wardcast -m 700 /data /data/models /var/cache/wardcast

USER wardcast
WORKDIR /data
# Compiles the kernels, so that a new container starts quickly.
RUN wardcast demo --no-serve --patients 300 --folder /tmp/demo && rm -r /tmp/demo

EXPOSE 8000
ENTRYPOINT ["wardcast"]
CMD ["serve", "--host", "0.0.0.0"]
