# One image for the head, the workers and the driver. From the project's root:
#   docker build --file experiments/cluster/Dockerfile --tag taskpick .
FROM python:3.11-slim

# KubeRay's health probes call wget.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends wget \
    && rm -rf /var/lib/apt/lists/*

WORKDIR /opt/taskpick
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY spaces spaces
COPY trainers trainers
COPY search search
COPY experiments/*.yaml experiments/
RUN pip install --no-cache-dir --constraint constraints.txt ".[postgres]" "ray[default]"

RUN useradd --create-home --uid 1000 taskpick
USER taskpick
WORKDIR /home/taskpick
# Without this file, Ray's head asks the cloud metadata addresses which cloud it is on.
RUN echo '{}' > ray_bootstrap_config.yaml
ENV RAY_USAGE_STATS_ENABLED=0
