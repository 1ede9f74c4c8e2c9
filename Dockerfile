# One image for the driver, a Ray head and a Ray worker. See docs/deploying.md.
ARG BASE=pytorch/pytorch:2.13.0-cuda13.0-cudnn9-runtime
FROM ${BASE}

# torch.compile needs a compiler and Python's headers; KubeRay's probes call wget.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ python3-dev wget \
    && rm -rf /var/lib/apt/lists/*

# The environment sees the base's torch and pip, and leaves the system's packages alone.
# The base's Python programs, such as torchrun and pip, get copies that run in it.
RUN python -m venv --system-site-packages --without-pip /opt/venv \
    && for file in "$(dirname "$(command -v torchrun)")"/*; do \
        copy="/opt/venv/bin/${file##*/}"; \
        if [ -f "$file" ] && [ ! -e "$copy" ] && sed -n '/^#!.*python/q0; q1' "$file"; then \
            sed '1c #!/opt/venv/bin/python' "$file" > "$copy" && chmod +x "$copy"; \
        fi; \
    done
ENV PATH=/opt/venv/bin:${PATH}

# ray[default] adds Ray's dashboard and job server, which KubeRay needs.
ARG RAY_VERSION=2.61.0
COPY pyproject.toml README.md LICENSE /tmp/source/
COPY freshsweep /tmp/source/freshsweep
RUN python -m pip install --no-cache-dir "/tmp/source[postgres,examples]" \
        "ray[default]==${RAY_VERSION}" optuna-dashboard==0.21.0 \
    && rm -rf /tmp/source

# Give it the id that owns your project's folder. The base may have a user with that id already.
# Where ray_bootstrap_config.yaml exists, a head does not ask cloud metadata services where it runs.
ARG USER_ID=1000
RUN useradd --no-log-init --create-home --non-unique --uid "${USER_ID}" freshsweep \
    && install --directory --owner "${USER_ID}" /project \
    && echo "{}" > /home/freshsweep/ray_bootstrap_config.yaml
USER ${USER_ID}
WORKDIR /project

# Ray's memory monitor would kill a node's supervisors over one trial, and its niceness slows all.
ENV HOME=/home/freshsweep \
    RAY_AUTH_MODE=token \
    RAY_USAGE_STATS_ENABLED=0 \
    RAY_memory_monitor_refresh_ms=0 \
    RAY_worker_niceness=0

CMD ["freshsweep", "--help"]
