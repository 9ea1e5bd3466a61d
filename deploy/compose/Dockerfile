# Build from the repository's root. The first stage has the C compiler that stanch's core needs.
FROM python:3.12 AS build
COPY pyproject.toml setup.py MANIFEST.in README.md LICENSE /stanch/
COPY src /stanch/src
RUN python -m venv /venv && /venv/bin/pip install --no-cache-dir /stanch uvicorn

FROM python:3.12-slim
COPY --from=build /venv /venv
ENV PATH=/venv/bin:$PATH
RUN install -d -o 1000 /var/lib/stanch
USER 1000
WORKDIR /app
