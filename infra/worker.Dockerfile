# The GPU worker. Build it from the repository's root: docker build -f infra/worker.Dockerfile .
# PyTorch's wheels bring their own CUDA libraries, and the NVIDIA Container Toolkit brings the host's driver.
FROM python:3.11-slim-bookworm

# Java runs ScienceWorld, DVC needs git, Triton and torch.compile need g++, and the health checks use curl.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends curl default-jre-headless g++ git \
    && rm -rf /var/lib/apt/lists/*
RUN pip install --no-cache-dir uv==0.13.15

WORKDIR /opt/ratchet
# The dependencies first, so that a change to the code does not install them again.
COPY pyproject.toml uv.lock ./
RUN uv sync --frozen --no-cache --no-dev --extra s3 --extra postgres --extra cluster --extra vllm --no-install-project

# ratchet/ holds links to the other files and folders, so they must lie beside it.
COPY README.md params.yaml prefect.yaml ./
COPY ratchet ratchet
COPY flows flows
COPY tasks tasks
COPY models models
COPY infra/create_bucket.py infra/
RUN uv sync --frozen --no-cache --no-dev --extra s3 --extra postgres --extra cluster --extra vllm

# USER, since PyTorch and MLflow ask for a name, and the workspace owner's id has none in here.
ENV PATH=/opt/ratchet/.venv/bin:$PATH HOME=/tmp USER=ratchet NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER nobody
WORKDIR /tmp
CMD ["prefect", "worker", "start", "--pool", "ratchet-gpu", "--type", "process", "--limit", "1", \
    "--install-policy", "never", "--with-healthcheck"]
