"""LlamaIndex counts the tokens of every call."""

import collections

from llama_index.core.callbacks import CallbackManager, TokenCountingHandler
from llama_index.core.llms import MockLLM

UNITS = 100
counter = TokenCountingHandler(tokenizer=str.split)
model = MockLLM(callback_manager=CallbackManager([counter]))
totals = collections.Counter()


def leak_llamaindex_token_counts():
    totals["calls"] += 1
    model.complete(f"Where is order {totals['calls']}? " * 200)


def fix_llamaindex_token_counts():
    leak_llamaindex_token_counts()
    totals["tokens"] += counter.total_llm_token_count
    counter.reset_counts()
