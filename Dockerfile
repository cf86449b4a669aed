# CUDA, cuDNN and NCCL come with torch's wheels, and the host supplies the driver.
FROM python:3.11.11-slim-bookworm

ENV PIP_NO_CACHE_DIR=1 \
    PYTHONNOUSERSITE=1 \
    NVIDIA_VISIBLE_DEVICES=all \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility

# The verbs libraries let NCCL use InfiniBand; Triton, which DeepSpeed imports, needs a C compiler.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends gcc libc6-dev libibverbs1 ibverbs-providers \
    && rm -rf /var/lib/apt/lists/*

WORKDIR /opt/chronoforge
COPY requirements.lock ./
RUN pip install --no-deps -r requirements.lock

COPY pyproject.toml README.md LICENSE ./
COPY configs configs
COPY slurm slurm
COPY src src
RUN pip install --no-deps . && pip check

# No entry point and no user: Apptainer and Pyxis bring their own.
WORKDIR /workspace
CMD ["chronoforge", "--help"]
