"""Usage: verdicts.py ENVIRONMENT. Check the verdicts on the LiteLLM proxy, beside two busy loops.

Run it as compare.py is run. The proxy starts slowly there, as it does in a throttled container.
"""

import json
import subprocess
import sys
import time
from contextlib import ExitStack

import visits
from compare import PORT, STANCH, offline, running, show_report

TRAFFIC_SECONDS = 60
PLANTED_BYTES = 10_000
COMPLETION = {"model": "helper", "messages": visits.MESSAGES}


def serve_for_a_minute(title: str, *options: str) -> dict:
    launcher = [*STANCH, "run", "--out=recording", "--json=report.json", "--"]
    with running("litellm", launcher, options) as server:
        deadline = time.monotonic() + TRAFFIC_SECONDS
        while time.monotonic() < deadline:
            reply = visits.ask(PORT, "POST", "/v1/chat/completions", COMPLETION, visits.LITELLM_KEY)
            assert reply[0] == 200, reply
        server.stop()
        show_report(server, title)
        return json.loads((server.folder / "report.json").read_text())


def main():
    healthy = serve_for_a_minute("The proxy as it is")
    assert healthy["verdict"] != "leak"

    leaking = serve_for_a_minute("The proxy with a planted leak", "--config=planted.yaml")
    first = leaking["findings"][0]
    assert (first["verdict"], first["holder"].rpartition(".")[2]) == ("leak", "audit_trail")
    assert 0.8 < first["bytes_per_unit"] / PLANTED_BYTES < 1.25


if __name__ == "__main__":
    with offline(sys.argv[1]), ExitStack() as loops:
        for _ in range(2):
            loops.callback(subprocess.Popen([sys.executable, "-c", "while True: pass"]).kill)
        main()
