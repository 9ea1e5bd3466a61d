"""Use every part of a store that needs no framework, and read it all back."""

import stanch


def fill(store, key, text):
    store.history(key).append(text)
    with stanch.SessionMap(store=store) as sessions:
        sessions[key] = text
    with store.execution("run", key=key) as run:
        run.tool_call("tool", result=text)


def contents(store, key):
    with stanch.SessionMap(store=store) as sessions:
        session = [sessions[key]] if key in sessions else []
    calls = [call.result for run in store.executions(key=key) for call in run.tool_calls()]
    return [*store.history(key), *session, *calls]
