# The libraries for tables and text. BASE is any Debian or Ubuntu image with Python 3.11 or later.
ARG BASE=python:3.11-slim
FROM ${BASE}

RUN apt-get update \
    && apt-get install -y --no-install-recommends libgomp1 \
    && rm -rf /var/lib/apt/lists/*

ENV PATH=/opt/venv/bin:$PATH
COPY cpu.txt /opt/
RUN python3 -m venv /opt/venv \
    && pip install --no-cache-dir --only-binary :all: -r /opt/cpu.txt
