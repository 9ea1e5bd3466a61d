"""Helpers for the tests of the execution log."""

import random


def noise(size, seed=0):
    return random.Random(seed).randbytes(size // 2).hex()


def outline(past):
    return [(level, node.name) for level, node in past._tree()]


def numbers(store, id):
    return [call.arguments for call in store.load_execution(id).tool_calls()]


def output_of(process):
    stdout, stderr = process.communicate(timeout=300)
    assert process.returncode == 0, stderr
    return stdout
