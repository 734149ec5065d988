# One name for both processors, from the repository's root:
#   docker buildx build --platform linux/amd64,linux/arm64 -f examples/kuberay/Dockerfile -t REGISTRY/farm:0.1.0 --push .
# Ray wants the same Python on every node, to the patch, so build both at once.
FROM python:3.11-slim-bookworm
# KubeRay's health checks call wget, and need the agent in ray[default].
RUN apt-get update && apt-get install -y --no-install-recommends qemu-user wget && rm -rf /var/lib/apt/lists/*
COPY . /farm
RUN pip install --no-cache-dir '/farm[s3]' 'ray[default]'
# Without this file, the head asks three clouds' metadata services where it is.
RUN echo '{}' > /root/ray_bootstrap_config.yaml
