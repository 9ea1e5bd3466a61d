"""The case study in examples/support_service."""

import importlib
import os
import re
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import pytest

from support.serving import wait_until

pytestmark = pytest.mark.slow

EXAMPLE = Path(__file__).parents[2] / "examples" / "support_service"

GREEDY_SERVER = """
import http.server, sys
kept = []
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b'{"answer": "yes"}')
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        kept.append(b"x" * (10 << 20))
        self.do_GET()
    def log_message(self, *words):
        pass
http.server.HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
"""


def study(*flags):
    command = [sys.executable, EXAMPLE / "run.py", *flags]
    return subprocess.run(command, capture_output=True, text=True, timeout=1800)


@pytest.mark.parametrize("has_cgroup", [True, False])
def test_service_is_restarted_at_its_limit_and_clients_do_not_retry(monkeypatch, has_cgroup):
    monkeypatch.syspath_prepend(EXAMPLE)
    hosting, traffic = map(importlib.import_module, ("hosting", "traffic"))
    if not has_cgroup:
        monkeypatch.setattr(hosting, "_memory_cgroup", lambda limit: nullcontext())
    command = [sys.executable, "-c", GREEDY_SERVER, "{port}"]

    with hosting.Service(command, environment=os.environ, limit_bytes=100 << 20) as service:
        if has_cgroup and not service.cgroup:
            pytest.skip("cannot make a cgroup")

        def ask(turns):
            [replies] = traffic.converse(service.port, conversations=1, turns=turns, clients=1)
            return [reply.answer for reply in replies]

        assert (ask(3), service.restarts) == (["yes"] * 3, 0)
        wait_until(lambda: ask(1) == [None], "a failed request")
        wait_until(lambda: ask(1) == ["yes"], "the restart")

    assert service.restarts == 1
    assert not has_cgroup or not service.cgroup.exists()


def test_bad_size_is_refused_before_anything_starts():
    result = study("--conversations", "0")

    assert result.returncode == 2
    assert "above zero" in result.stderr


@pytest.mark.soak
def test_one_run_names_the_four_holders_and_the_fixed_service_has_none():
    result = study("--only", "reports")

    assert result.returncode == 0, result.stdout + result.stderr
    findings = re.split(r"^\d\. ", result.stderr, flags=re.MULTILINE)[1:]
    for finding, words in zip(
        findings,
        [
            ("leaking.load_encoder", "torch.nn.EmbeddingBag(", "Each key has its own Settings"),
            ("_identifier_to_system", "client = chromadb.PersistentClient(", "clients.lease(path)"),
            ("leaking.tool_registry", "StructuredTool.from_function(", "back to a Specialist"),
            ("leaking.conversations", "allocated", "store.history(session_id)"),
        ],
        strict=True,
    ):
        for each in words:
            assert each in " ".join(finding.split())


@pytest.mark.soak
def test_only_the_leaking_service_is_killed_and_the_answers_stay_the_same():
    result = study("--only", "load", "--conversations", "50", "--limit-mib", "640")

    assert result.returncode == 0, result.stdout + result.stderr
    assert re.search(r"^restarts +[1-9]\d* +0 ", result.stdout, flags=re.MULTILINE)
