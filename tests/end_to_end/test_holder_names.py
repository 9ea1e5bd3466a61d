"""Holders have the names that a maintainer would use, and are still accepted under their former ones."""

import hashlib

import pytest

pytestmark = pytest.mark.slow

SERVICE = """
    import contextvars, functools, threading, types
    class Service:
        def __init__(self):
            self.sessions = []
"""
BEHIND_PLUMBING = {
    "<contextvar current>.service.sessions": """
    current = contextvars.ContextVar("current")
    current.set(types.SimpleNamespace(service=Service()))
    def step():
        current.get().service.sessions.append(bytes(5000))
    """,
    "agent.timer.args[*].sessions": """
    timer = threading.Timer(900, print, [Service()])
    def step():
        timer.args[0].sessions.append(bytes(5000))
    """,
}

PARKED_GREENLET = """
    import greenlet
    def hoard():
        kept = []
        while True:
            kept.append(bytes(5000))
            greenlet.getcurrent().parent.switch()
    parked = greenlet.greenlet(hoard)
    def step():
        parked.switch()
"""

BUILDING_A_LIST = """
    import queue, threading
    jobs = queue.Queue()
    def results():
        while jobs.get():
            yield bytes(5000)
            jobs.task_done()
    def collect():
        return list(results())
    threading.Thread(target=collect, daemon=True).start()
    def step():
        jobs.put(True)
        jobs.join()
"""


def accept(shop, key, value):
    entry = f'{key} = "{value}"\nreason = "Known"\nbudget = "1MiB"\n'
    shop.write("pyproject.toml", f"[[tool.stanch.accept]]\n{entry}")


def fingerprint_of(identity):
    return hashlib.sha256(identity.encode()).hexdigest()[:8]


@pytest.mark.parametrize("former", BEHIND_PLUMBING)
def test_container_behind_plumbing_is_named_after_its_owner(shop, former):
    accept(shop, "holder", former)

    result = shop.check(SERVICE + BEHIND_PLUMBING[former], units=100)

    assert result.first["holder"] == "<Service>.sessions"
    assert "reset()" not in result.first["advice"]
    assert result.first["former_fingerprints"] == [fingerprint_of(former)]
    assert (result.status, result.first["accepted"]["reason"]) == (0, "Known")


@pytest.mark.parametrize(
    ("source", "holder", "site"),
    [
        (PARKED_GREENLET, "agent.hoard.<locals>.kept", "hoard"),
        (BUILDING_A_LIST, "agent.collect.<list>", "results"),
    ],
    ids=["greenlet", "list()"],
)
def test_list_that_only_c_holds_is_named_after_its_function(shop, source, holder, site):
    accept(shop, "fingerprint", fingerprint_of(f"<list held from C> agent.py {site}"))

    result = shop.check(source, units=100)

    assert (result.first["holder"], result.status) == (holder, 0), result.stdout
    assert "<list held from C>" in result.first["former_holders"]


def test_greenlets_that_were_accepted_by_their_holder_need_no_budget_of_tasks(shop):
    source = """
        import greenlet
        waiting = []
        def wait(data):
            greenlet.getcurrent().parent.switch()
        def step():
            waiting.append(greenlet.greenlet(wait))
            waiting[-1].switch(bytes(5000))
    """
    accept(shop, "fingerprint", fingerprint_of("agent.waiting"))

    result = shop.check(source, units=100)

    assert result.first["holds"].startswith("greenlets running wait")
    assert (result.first["cause"], result.status) == ("never_ends", 0), result.stdout


@pytest.mark.parametrize(
    ("making", "name"),
    [
        ("variable = contextvars.ContextVar('last-seen')", "variable"),
        ("def make(): return [contextvars.ContextVar('last.seen')]\nkept = make()", "last.seen"),
        ("kept = [contextvars.ContextVar('for ' + str(id(0)))]", "*"),
    ],
)
def test_context_variable_is_named_unless_its_name_may_be_data(shop, making, name):
    source = f"""import contextvars, itertools\n{making}
contexts, turns = [contextvars.Context() for _ in range(300)], itertools.count()
def step():
    chosen = globals().get("variable") or kept[0]
    contexts[next(turns)].run(chosen.set, bytes(5000))
"""

    finding = shop.check(source, units=200).first

    assert finding["holder"] == f"<contextvar {name}>"
    assert "agent.contexts[*]" in finding["former_holders"]


@pytest.mark.parametrize("runner", [["coverage", "run"], ["pdb", "-c", "continue"]], ids=str)
def test_script_keeps_its_name_under_a_runner(shop, runner):
    source = """
        import os, stanch, time
        kept = []
        for _ in range(300):
            with stanch.unit():
                kept.append(bytes(20_000))
                time.sleep(0.015)
        os._exit(0)
    """
    shop.write("agent.py", source)

    result = shop.stanch("run", "--json", "report.json", "-m", *runner, "agent.py")

    assert (result.report["program"], result.first["holder"]) == ("agent.py", "agent.kept")
    assert result.first["former_holders"] == [f"{runner[0]}.kept"]
