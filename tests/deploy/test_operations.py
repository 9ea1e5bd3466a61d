"""The alerts, the dashboard and the manifests. No test here starts Grafana, Kubernetes or Docker."""

import json
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml
from prometheus_client import generate_latest

from stanch._metrics.prometheus import registry_of
from stanch._model.quantities import parse_duration, parse_size
from stanch._supervise.archive.writer import _MOST_WAITING
from support.metrics import full_status
from support.needs import require
from support.serving import fetch, wait_until
from support.supervised import UVICORN, memory_cgroup

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"
POD = next(yaml.safe_load_all((DEPLOY / "kubernetes/deployment.yaml").read_text()))
POD = POD["spec"]["template"]["spec"]
[CONTAINER] = POD["containers"]
SERVICE = yaml.safe_load((DEPLOY / "compose/compose.yaml").read_text())["services"]["agent"]


def promtool(*arguments):
    subprocess.run([require(shutil.which("promtool"), "promtool"), *arguments], check=True)


def test_the_alerts_pass_their_unit_tests():
    rules, tests = (DEPLOY / "prometheus" / name for name in ("alerts.yaml", "alerts_test.yaml"))

    promtool("test", "rules", tests)

    tested = set(re.findall(r"alertname: (\w+)", tests.read_text()))
    assert set(re.findall(r"alert: (\w+)", rules.read_text())) == tested


def test_the_dashboards_queries_are_valid(tmp_path):
    panels = json.loads((DEPLOY / "grafana/dashboard.json").read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel["targets"]]
    rules = [
        {"record": f"panel:{number}", "expr": query.replace("$__range", "1h")}
        for number, query in enumerate(queries)
    ]
    (tmp_path / "rules.yaml").write_text(json.dumps({"groups": [{"name": "a", "rules": rules}]}))

    promtool("check", "rules", tmp_path / "rules.yaml")


def test_alerts_dashboard_and_manual_name_the_metrics_that_exist():
    def names(text):
        return set(re.findall(r"agent_mem_\w+", text))

    exported = names(generate_latest(registry_of(full_status)).decode())
    assert names((ROOT / "docs/metrics.md").read_text()) == exported
    for path in ("prometheus/alerts.yaml", "grafana/dashboard.json"):
        assert names((DEPLOY / path).read_text()) < exported


def flags_of(words):
    return dict(word.split("=") for word in words if "=" in word)


def run_locally(shop, launch, words, **options):
    """As it is written, but on loopback and in the test's folder."""
    shutil.copy(DEPLOY / "compose/app.py", shop.folder)
    line = re.sub(r"(--listen|--metrics)[= ]\S+", r"\1=127.0.0.1:0", shlex.join(words))
    line = line.replace("/var/lib/stanch", "kept").replace("uvicorn", shlex.join(UVICORN[:3]))
    stanch, *arguments = shlex.split(line)
    assert stanch == "stanch"
    return launch(*arguments, **options)


def test_the_pods_command_answers_its_probes_and_stops_in_time(shop, launch):
    with memory_cgroup(parse_size(CONTAINER["resources"]["limits"]["memory"])) as (prefix, _):
        pod = run_locally(shop, launch, CONTAINER["command"] + CONTAINER["args"], prefix=prefix)

        assert fetch(pod.port).data == b"1\n"
        for kind in ("startup", "readiness", "liveness"):
            path = CONTAINER[f"{kind}Probe"]["httpGet"]["path"]
            wait_until(lambda path=path: fetch(pod.metrics_port, path).status == 200, f"no {kind}")
        assert pod.metric("limit_bytes") == round(0.6 * 2**30)
        assert pod.stop() == 0

    flags = flags_of(CONTAINER["args"])
    ports = {each["name"]: f"0.0.0.0:{each['containerPort']}" for each in CONTAINER["ports"]}
    assert ports == {"http": flags["--listen"], "metrics": flags["--metrics"]}


def test_the_grace_periods_outlast_the_longest_drain_and_leave_time_for_a_report():
    def needed(words):
        exit_seconds, report_seconds = 5, 20
        return (
            2 * parse_duration(flags_of(words)["--drain-timeout"]) + exit_seconds + report_seconds
        )

    sleep = int(CONTAINER["lifecycle"]["preStop"]["exec"]["command"][1])
    assert sleep + needed(CONTAINER["args"]) <= POD["terminationGracePeriodSeconds"]
    assert needed(SERVICE["command"]) <= parse_duration(SERVICE["stop_grace_period"])


def test_the_pod_has_what_the_restricted_security_standard_requires():
    context = POD["securityContext"] | CONTAINER["securityContext"]

    assert context["seccompProfile"] == {"type": "RuntimeDefault"}
    assert context["capabilities"] == {"drop": ["ALL"]}
    assert (context["runAsNonRoot"], context["allowPrivilegeEscalation"]) == (True, False)


def test_the_pods_recordings_fit_their_volume():
    flags, [volume] = flags_of(CONTAINER["args"]), POD["volumes"]
    live, being_judged = 3, 1
    folders = int(flags["--keep"]) + live + being_judged + _MOST_WAITING

    assert folders * parse_size(flags["--max-disk"]) < parse_size(volume["emptyDir"]["sizeLimit"])


@pytest.mark.soak
def test_the_compose_service_is_recycled_within_its_limit(shop, launch):
    with memory_cgroup(parse_size(SERVICE["mem_limit"] + "i")) as (prefix, oom_kills):
        service = run_locally(shop, launch, SERVICE["command"], prefix=prefix)

        wait_until(
            lambda: fetch(service.port) and "Copy 1's report" in service.log, lambda: service.log
        )

        assert (service.stop(), oom_kills()) == (0, 0)
        assert "app.transcripts" in service.log


def test_the_production_recipe(shop, launch):
    page = (ROOT / "docs/production.md").read_text().replace("\\\n", "")
    doctor, supervise, report = map(shlex.split, re.findall(r"^stanch .*", page, re.M))

    with memory_cgroup(1 << 30) as (prefix, _):
        healthy = run_locally(shop, launch, [*doctor, "--skip=packages"], prefix=prefix)
        assert healthy.process.wait(120) == 0, healthy.log
        service = run_locally(shop, launch, supervise, prefix=prefix)
        assert fetch(service.port).data == b"1\n"
        wait_until(lambda: fetch(service.metrics_port, "/readyz").status == 200, "never ready")
        assert service.stop() == 0

    assert run_locally(shop, launch, report).process.wait(120) == 0
    assert (shop.folder / "leaks.html").read_text().startswith("<!doctype html>")


def test_the_manuals_first_example_serves(shop, launch):
    example = re.search(r"^stanch supervise .*", (ROOT / "docs/supervise.md").read_text(), re.M)

    assert fetch(run_locally(shop, launch, shlex.split(example[0])).port).data == b"1\n"
