"""Run the shell steps of the pipelines in deploy/, under the variables that their platforms set.

The platforms are played by the few lines here that fill in expressions and pass outputs along.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
import yaml
from junitparser import JUnitXml

from support.needs import require

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"
WORKFLOW = DEPLOY / "github/leaks.yml"
PLUGIN = DEPLOY / "harness/plugin"
LEAKY = "history = []\ndef step():\n    history.append(bytes(10_000))\n"
STEADY = "def step(): pass\n"
BROKEN = "def step(): raise KeyError\n"
ACCEPTED = '[[tool.stanch.accept]]\nholder = "agent.history"\nreason = "Known"\nbudget = "12KiB"\n'


def shell(shop, command, **variables):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = {**os.environ, "PATH": path, "no_proxy": "127.0.0.1", **variables}
    return subprocess.run(
        command, cwd=shop.folder, env=env, capture_output=True, text=True, timeout=1200
    )


def read_outputs(path):
    return dict(line.split("=", 1) for line in path.read_text().splitlines())


@pytest.fixture
def store():
    """A place for artifacts that takes PUT."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_PUT(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            server.files[self.path] = (self.headers["Authorization"], body)
            self.send_response(201)
            self.send_header("Content-Length", "0")
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files = {}
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def source(tmp_path_factory):
    """A copy of the project to install from, since a build writes beside its source."""
    copy = tmp_path_factory.mktemp("source")
    for line in re.findall(r"^COPY (?!--)(.*) \S+$", (PLUGIN / "Dockerfile").read_text(), re.M):
        for name in line.split():
            if (ROOT / name).is_dir():
                built = shutil.ignore_patterns("*.so", "*.egg-info", "__pycache__")
                shutil.copytree(ROOT / name, copy / name, ignore=built)
            else:
                shutil.copy(ROOT / name, copy)
    return str(copy)


def run_harness(shop, store, source=None, failing=()):
    """Returns the exit status of each Run step that ran, and the values of expressions."""
    require(shutil.which("curl"), "curl")
    pipeline = yaml.safe_load((DEPLOY / "harness/pipeline.yaml").read_text())["pipeline"]
    values = {f"pipeline.variables.{each['name']}": each["value"] for each in pipeline["variables"]}
    values["pipeline.variables.reports_url"] = f"http://127.0.0.1:{store.server_port}/leaks"
    values["pipeline.variables.stanch_source"] = source or ""
    values |= {"pipeline.sequenceId": "7", 'secrets.getValue("YOUR_ARTIFACT_TOKEN")': "token"}
    if not source:
        (shop.folder / ".leak-venv").symlink_to(sys.prefix)

    def fill(text):
        return re.sub(r"<\+(.*?)>", lambda match: values[match[1]], text)

    def is_wanted(part):
        left, _, right = fill(part.get("when", {}).get("condition", 'a == "a"')).partition(" == ")
        return left == json.loads(right)

    statuses = {}
    for stage in filter(is_wanted, (each["stage"] for each in pipeline["stages"])):
        for step in filter(
            is_wanted, (each["step"] for each in stage["spec"]["execution"]["steps"])
        ):
            spec, name = step["spec"], step["identifier"]
            if name in failing:
                if "failureStrategies" not in step:
                    return statuses, values
                continue
            if step["type"] == "Plugin":
                values[name] = fill(spec["settings"]["file_urls"])
            if step["type"] == "Plugin" or (name == "install" and not source):
                continue
            # Harness reads declared variables by commands that it appends to the script.
            names = [each["name"] for each in spec.get("outputVariables", [])]
            script = spec["command"] + "".join(f'\necho "{n}=${n}" >> declared' for n in names)
            variables = {key: fill(value) for key, value in spec.get("envVariables", {}).items()}
            done = shell(shop, ["sh", "-ec", script], DRONE_OUTPUT="drone.env", **variables)
            print(done.stdout, done.stderr)
            statuses[name] = done.returncode
            if done.returncode and "failureStrategies" not in step:
                return statuses, values
            for key, value in read_outputs(shop.folder / "declared").items() if names else ():
                path = f"execution.steps.{name}.output.outputVariables.{key}"
                values[path] = values[f"pipeline.stages.{stage['identifier']}.spec.{path}"] = value
            for report in spec.get("reports", {"spec": {"paths": []}})["spec"]["paths"]:
                values["junit"] = JUnitXml.fromfile(str(shop.folder / report))
    return statuses, values


def test_harness_publishes_a_leak_and_remediates(shop, store):
    shop.write("agent.py", LEAKY)
    shop.write("ci/remediate.sh", 'echo "$LEAKED_BYTES $FINGERPRINTS $REPORT_URL" > remediated')

    statuses, values = run_harness(shop, store)

    assert statuses == {"check": 0, "publish": 0, "remediate_and_fail": 1}
    leaked, fingerprint, url = (shop.folder / "remediated").read_text().split()
    assert int(leaked) == pytest.approx(300 * 10_000, rel=0.02)
    authorization, page = store.files["/leaks/7/leaks.html"]
    assert (authorization, fingerprint.encode() in page) == ("Bearer token", True)
    assert values["link"] == f"Leak report:::{url}"
    assert values["junit"].failures == 1


def test_harness_remediates_though_the_report_cannot_be_published_or_linked(shop, store):
    shop.write("agent.py", LEAKY)

    statuses, _ = run_harness(shop, store, failing=["publish", "link"])

    assert statuses == {"check": 0, "remediate_and_fail": 1}


@pytest.mark.parametrize(
    ("agent", "settings", "last"),
    [(STEADY, "", {}), (LEAKY, ACCEPTED, {}), (BROKEN, "", {"undecided": 1})],
    ids=["steady", "accepted", "broken"],
)
def test_harness_remediates_nothing_else(shop, store, agent, settings, last):
    shop.write("agent.py", agent)
    shop.write("pyproject.toml", settings)

    statuses, _ = run_harness(shop, store)

    assert statuses == {"check": 0, "publish": 0, **last}


def run_github(shop, source=None):
    """Returns the exit status of the last step that ran, and the job's outputs."""
    workflow = yaml.safe_load(WORKFLOW.read_text())
    job, temp = workflow["jobs"]["leaks"], shop.folder / "runner temp"
    temp.mkdir()
    if not source:
        (temp / "venv").symlink_to(sys.prefix)
    variables = workflow["env"] | {
        "STANCH_SOURCE": source or "",
        "RUNNER_TEMP": str(temp),
        "GITHUB_OUTPUT": str(shop.write("output", "")),
        "GITHUB_STEP_SUMMARY": str(shop.write("summary", "")),
    }
    for step in job["steps"]:
        if "run" in step and (source or step["name"] != "Install"):
            done = shell(shop, ["bash", "-e", "-c", step["run"]], **variables)
            print(done.stdout, done.stderr)
    assert (shop.folder / job["steps"][-1]["with"]["path"] / "leaks.html").exists()
    outputs = read_outputs(shop.folder / "output")
    return done.returncode, {
        name: outputs[re.fullmatch(r"\${{ steps.check.outputs.(\w+) }}", value)[1]]
        for name, value in job["outputs"].items()
    }


@pytest.mark.parametrize(
    ("agent", "status", "verdict", "leaked"),
    [(LEAKY, 1, "leak", 3_000_000), (STEADY, 0, "steady", 0)],
    ids=["leaky", "steady"],
)
def test_github_fails_on_a_leak_and_sums_it_up(shop, agent, status, verdict, leaked):
    shop.write("agent.py", agent)

    got, outputs = run_github(shop)

    assert (got, outputs["verdict"]) == (status, verdict)
    assert int(outputs["leaked_bytes"]) == pytest.approx(leaked, rel=0.02)
    assert (shop.folder / "summary").read_text().startswith(f"### {verdict.capitalize()}:")


@pytest.mark.soak
def test_actionlint_passes_the_workflow():
    subprocess.run([require(shutil.which("actionlint"), "actionlint"), WORKFLOW], check=True)


@pytest.mark.soak
def test_both_pipelines_install_stanch_from_the_files_that_the_image_gets(shop, store, source):
    shop.write("agent.py", LEAKY)
    shop.write("requirements.txt", "")

    statuses, _ = run_harness(shop, store, source)
    shutil.rmtree(shop.folder / "leak-report")
    status, outputs = run_github(shop, source)

    assert statuses == {"install": 0, "check": 0, "publish": 0, "remediate_and_fail": 1}
    assert (status, outputs["verdict"]) == (1, "leak")


def run_plugin(shop, **settings):
    """Starts it as the Dockerfile does."""
    dockerfile = (PLUGIN / "Dockerfile").read_text()
    copies = {to: ROOT / name for name, to in re.findall(r"^COPY (\S+) (/\S+)$", dockerfile, re.M)}
    command = [copies.get(word, word) for word in json.loads(dockerfile.partition("ENTRYPOINT")[2])]
    variables = {f"PLUGIN_{name.upper()}": str(value) for name, value in settings.items()}
    return shell(shop, command, DRONE_OUTPUT="drone.env", PLUGIN_ARTIFACT_FILE="links", **variables)


def test_plugin_fails_on_a_leak_and_takes_its_settings_as_text(shop):
    shop.write("my $(agent).py", LEAKY)

    done = run_plugin(shop, target="my $(agent).py:step", units=50, report_dir="-a b", max_leak=1)

    assert done.returncode == 1, done.stderr
    assert re.findall(r"ignored the setting (\w+)", done.stderr) == ["max_leak"]
    assert read_outputs(shop.folder / "drone.env")["GATE"] == "fail"
    assert json.loads((shop.folder / "-a b/leaks.json").read_text())["units"] == 50
    assert len(list((shop.folder / "-a b").iterdir())) == 4


def test_plugin_in_the_manual_exits_zero_with_its_verdict(shop):
    [example] = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/ci.md").read_text(), re.S)
    settings = yaml.safe_load(example)[0]["step"]["spec"]["settings"]
    shop.write("agent.py", "import sys\nassert sys.prefix.startswith(sys.path[0])\n" + LEAKY)
    shop.write("requirements.txt", "")

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TMPDIR", str(shop.folder))
        done = run_plugin(shop, **{**settings, "max_leaked": "1 MiB"})

    assert done.returncode == 0, done.stderr
    assert "over the 1.0 MiB allowed" in done.stdout
    assert read_outputs(shop.folder / "drone.env")["GATE"] == "fail"


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({}, "target is missing"),
        ({"target": "a.py:b", "exit_zero": "maybe"}, "Give true or false"),
        ({"target": "a.py:b", "requirements": "gone.txt"}, "There is no gone.txt"),
        ({"target": "a.py:b", "max_growth_per_unit": "lots"}, "'lots' is not a size"),
    ],
)
def test_plugin_refuses_bad_settings(shop, settings, words):
    done = run_plugin(shop, **settings)

    assert done.returncode == 2
    assert words in done.stderr
