"""What an append and a window cost in a long history, beside a short one and beside one JSON value."""

import argparse
import json
import sqlite3
import statistics
import tempfile
import time
import uuid
from pathlib import Path

from figures import Figure, print_table, progress

import stanch

SHORT = 100
ROUNDS, CALLS = 15, 20
TEXT = Path(argparse.__file__).read_text()


def message(number):
    start = number * 997 % (len(TEXT) - 1000)
    return {"role": ("user", "assistant")[number % 2], "content": TEXT[start : start + 1000]}


def filled(store, length):
    history = store.history(uuid.uuid4().hex, ttl="1h")
    history.append({"role": "system", "content": "Be brief."})
    for start in range(0, length, 1000):
        history.extend(map(message, range(start, min(start + 1000, length))))
    assert history[-1] == message(length - 1)
    return history


def seconds_each(action, calls=CALLS):
    started = time.perf_counter()
    for number in range(calls):
        action(number)
    return (time.perf_counter() - started) / calls


def measure(history):
    costs = {
        "append": seconds_each(lambda number: history.append(message(number))),
        "window(turns=20)": seconds_each(lambda _: history.window(turns=20)),
        "window(tokens=8000)": seconds_each(lambda _: history.window(tokens=8000)),
    }
    for _ in range(CALLS):
        history.pop()
    return costs


def append_to_one_json_value(path, length):
    database = sqlite3.connect(path, isolation_level=None)
    database.executescript(
        "PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL; CREATE TABLE chat (body)"
    )
    database.execute("INSERT INTO chat VALUES (?)", [json.dumps(list(map(message, range(length))))])

    def append(number):
        [(body,)] = database.execute("SELECT body FROM chat")
        database.execute(
            "UPDATE chat SET body = ?", [json.dumps([*json.loads(body), message(number)])]
        )

    return seconds_each(append, calls=1)


def ms(seconds):
    return f"{seconds * 1e3:,.2f} ms"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--messages", type=int, default=100_000)
    parser.add_argument(
        "--store", help="a postgresql:// address, to measure there and not on SQLite"
    )
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        with (
            stanch.open_store(options.store or f"{folder}/short.db") as small,
            stanch.open_store(options.store or f"{folder}/long.db") as large,
        ):
            histories = [filled(small, SHORT), filled(large, options.messages)]
            rounds = [[measure(history) for history in histories] for _ in range(ROUNDS)]
            for history in histories:
                history.clear()
        progress("Appending to one JSON value")
        peer = append_to_one_json_value(f"{folder}/json.db", options.messages)

    short, long = (
        {name: statistics.median(each[at][name] for each in rounds) for name in rounds[0][0]}
        for at in (0, 1)
    )
    size = f"at {options.messages:,} messages"
    figures = [
        Figure(f"`{name}` {size}", ms(cost), f"at {SHORT}: {ms(short[name])}", cost / short[name])
        for name, cost in long.items()
    ]
    append = long["append"]
    figures.append(
        Figure(f"`append` {size}", ms(append), f"one JSON value {ms(peer)}", append / peer)
    )
    print_table(figures)


if __name__ == "__main__":
    main()
