# A leaking service under a memory limit. This is also the way to run stanch on macOS or Windows.
#   docker compose up --build
#   while curl -s localhost:8000; do :; done
# To watch your own program, put it in place of app.py and install its packages in the Dockerfile.
services:
  agent:
    build:
      context: ../..
      dockerfile: deploy/compose/Dockerfile
    command:
      - stanch
      - supervise
      - --max-memory=60%
      - --always-on
      - --listen=0.0.0.0:8000
      - --metrics=0.0.0.0:9464
      - --drain-timeout=30s
      - --out=/var/lib/stanch
      - --
      - uvicorn
      - app:app
      - --fd={fd}
    environment:
      - STANCH_METRICS_TOKEN
    mem_limit: 512m
    memswap_limit: 512m
    # Allow twice --drain-timeout plus 5 s for the drain, and some time for the last report.
    stop_grace_period: 85s
    ports:
      - 127.0.0.1:8000:8000
      - 127.0.0.1:9464:9464
    volumes:
      - ./app.py:/app/app.py:ro
      - recordings:/var/lib/stanch
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:9464/readyz')"]
      interval: 10s
      start_period: 30s

volumes:
  recordings:
