# The Harness plugin. Build it from the root of stanch's repository, for your agent's Python:
#   docker build -f deploy/harness/plugin/Dockerfile --build-arg PYTHON=3.12 -t YOUR_REGISTRY/stanch-plugin .
ARG PYTHON=3.12

FROM python:${PYTHON} AS build
WORKDIR /stanch
COPY pyproject.toml setup.py MANIFEST.in README.md LICENSE ./
COPY src src
RUN python -m venv /opt/stanch && /opt/stanch/bin/pip install --no-cache-dir .

FROM python:${PYTHON}-slim
COPY --from=build /opt/stanch /opt/stanch
COPY deploy/harness/plugin/entrypoint.sh /usr/local/bin/stanch-plugin
RUN ln -s /opt/stanch/bin/stanch /usr/local/bin/stanch
ENTRYPOINT ["/bin/sh", "/usr/local/bin/stanch-plugin"]
