"""Each request adds a callback to LiteLLM, to meter its own tokens."""

import collections
import itertools

import litellm

UNITS = 100
requests = itertools.count()
tokens = collections.Counter()


def make_question():
    return [{"role": "user", "content": f"Where is order {next(requests)}? " * 100}]


def leak_litellm_callbacks():
    messages = make_question()

    def meter(kwargs, response, start, end):
        tokens[messages[0]["role"]] += response.usage.total_tokens

    litellm.success_callback.append(meter)
    litellm.completion("openai/fake", messages)


def meter(kwargs, response, start, end):
    tokens[kwargs["litellm_params"]["metadata"]["tenant"]] += response.usage.total_tokens


def fix_litellm_callbacks():
    if not (number := next(requests)):
        litellm.success_callback = [meter]
    litellm.completion("openai/fake", make_question(), metadata={"tenant": "acme"})
    assert number < UNITS or tokens["acme"], "The callback did not find the metadata."
