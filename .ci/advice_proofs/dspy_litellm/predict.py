"""A DSPy module answers questions that never repeat."""

import itertools

import dspy

UNITS = 150
# The fake model quotes the question, so this makes its reply one that DSPy can parse.
REPLY = '{"answer": "It has shipped."}'
orders = itertools.count()
dspy.configure(lm=dspy.LM("openai/fake", model_type="chat"), adapter=dspy.JSONAdapter())
predict = dspy.Predict("question -> answer")


def leak_dspy_calls():
    for order in itertools.islice(orders, 3):
        assert predict(question=f"Where is order {order}? " * 50 + REPLY).answer


def fix_dspy_calls():
    if not dspy.settings.disable_history:
        dspy.configure(disable_history=True, trace=None)
        dspy.configure_cache(enable_disk_cache=False, memory_max_entries=100)
    leak_dspy_calls()
