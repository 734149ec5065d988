# From the repository's root: docker build -f examples/kuberay/Dockerfile -t REGISTRY/farm:0.1.0 .
FROM python:3.11-slim-bookworm
# KubeRay's health checks call wget, and need the agent in ray[default].
RUN apt-get update && apt-get install -y --no-install-recommends qemu-user wget && rm -rf /var/lib/apt/lists/*
COPY . /farm
RUN pip install --no-cache-dir '/farm[s3]' 'ray[default]'
