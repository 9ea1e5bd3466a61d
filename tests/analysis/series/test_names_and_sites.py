"""How a finding names its holder, its site and its library."""

import pytest

from support.recordings import PACKAGES, per_unit, recording


@pytest.mark.parametrize(
    ("path", "holder"),
    [
        ("agent.bot.sessions[*].messages", "agent.bot.sessions[*].messages"),
        ("agent.state['append']", "agent.state['append']"),
        ("agent.owners.keys()[*].notes", "agent.owners.keys()[*].notes"),
        ("agent.remember.<closure>.seen", "agent.remember.<closure>.seen"),
        ("agent.client.<unnamed>", "agent.client"),
        ("__main__.history", "agent.history"),
        ("frames: serve.<locals>.done", "agent.serve.<locals>.done"),
        ("threads: serve.notes", "<thread running serve>.notes"),
        ("loops: Loop._scheduled", "<event loop>._scheduled"),
        ("contextvars: trail", "<contextvar trail>"),
        ("interpreter: atexit callbacks", "atexit callbacks"),
        ("c: hidden", "<list held from C>"),
    ],
)
def test_holder_is_written_as_the_user_would_write_it(path, holder):
    assert recording(units=400).holder(path).finding().holder == holder


def test_context_of_a_task_is_not_named_by_the_timer_that_the_task_waits_for():
    path = "loops: Loop._scheduled[*]._context"
    run = recording(units=400).objects("loops: Loop._scheduled[*]", "asyncio.events:TimerHandle")

    finding = run.holder(path, "_contextvars:Context", holds="_contextvars:ContextVar").finding()

    assert finding.holder == "<Context of a task>"
    assert "<event loop>._scheduled[*]._context" in finding.former_holders


def test_logger_is_not_named_by_the_way_that_the_walk_took_to_it():
    run = recording(units=400).objects("agent.log.manager.loggerDict[*]", "logging:Logger")

    finding = run.holder("agent.log.manager.loggerDict[*].handlers").finding()

    assert finding.holder == "logging.getLogger(*).handlers"


def test_very_long_path_keeps_its_two_ends():
    middle = "".join(f".a_rather_long_attribute_{number}" for number in range(9))

    holder = recording(units=400).holder(f"agent.first{middle}.last").finding().holder

    assert holder.startswith("agent.first.a_rather_long_attribute_0.….")
    assert holder.endswith("_8.last")


def test_path_leads_from_the_root_through_the_holder_to_its_entries():
    path = recording(units=400).holder("agent.bot.history", holds="Reply").finding().path

    assert [(hop.name, hop.what, hop.is_holder) for hop in path[1:]] == [
        ("agent", "module", False),
        (".bot", "Bot", False),
        (".history", "list", True),
        ("[*]", "Reply", False),
    ]


def test_fingerprint_survives_unrelated_edits_and_tells_holders_apart():
    first = recording(units=400).holder("agent.history", site="agent.py:3")
    edited = recording(units=200).objects("agent.other", "str", each=5000)
    edited.holder("agent.history", site="agent.py:5")
    renamed = recording(units=400).holder("agent.log", site="agent.py:3")

    assert edited.finding().fingerprint == first.finding().fingerprint
    assert renamed.finding().fingerprint != first.finding().fingerprint


def test_site_is_the_users_innermost_line_and_the_probe_is_left_out_of_the_stack():
    stack = [
        f"{PACKAGES}/httpx/_client.py:90 in send",
        "agent.py:7 in ask.<locals>.<listcomp>",
        "agent.py:12",
        f"{PACKAGES}/stanch/check_loop.py:40",
    ]

    finding = recording(units=400).holder("agent.history", site=stack).finding()

    assert (finding.site.line, finding.site.function, finding.library) == (7, "ask", "httpx")
    assert [site.line for site in finding.stack] == [90, 7, 12]


@pytest.mark.parametrize(("users_bytes", "line"), [(1000, 7), (10, 90)])
def test_users_line_is_preferred_to_a_heavier_one_in_a_library_unless_trivial(users_bytes, line):
    run = recording(units=400).holder("agent.history", site=f"{PACKAGES}/pool/worker.py:90")

    run.tally("sites", per_unit(users_bytes), "agent.history[*]", "agent.py:7")

    assert run.finding().site.line == line
