"""DSPy 2 keeps its calls in other places than DSPy 3 does."""

from dspy_litellm import predict

UNITS = 150


def leak_dspy_calls():
    predict.leak_dspy_calls()


def fix_dspy_calls():
    predict.fix_dspy_calls()
