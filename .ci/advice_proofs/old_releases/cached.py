"""LiteLLM caches answers to questions that never repeat."""

import itertools

import litellm
from litellm.caching import Cache

UNITS = 120
orders = itertools.count()


def ask():
    # Several calls make a unit, so that the run goes well past the cache's size of 200.
    for order in itertools.islice(orders, 8):
        question = {"role": "user", "content": f"Where is order {order}? " * 100}
        litellm.completion("openai/fake", [question])


def leak_litellm_cache():
    litellm.cache = litellm.cache or Cache()
    ask()
