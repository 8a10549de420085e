# The libraries for Kaggle work. BASE is any Debian or Ubuntu image with Python 3.11 or later: torch's
# wheels bring the CUDA libraries, and the NVIDIA Container Toolkit brings the driver.
ARG BASE=python:3.11-slim
FROM ${BASE}

# torch.compile needs a compiler at run time.
RUN apt-get update \
    && apt-get install -y --no-install-recommends g++ libgomp1 \
    && rm -rf /var/lib/apt/lists/*

ENV PATH=/opt/venv/bin:$PATH
COPY cpu.txt cuda.txt /opt/
RUN python3 -m venv /opt/venv \
    && pip install --no-cache-dir --only-binary :all: -r /opt/cuda.txt
