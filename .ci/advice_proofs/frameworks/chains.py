"""LangChain and LangGraph keep conversations and runs."""

import itertools

from langchain.agents import create_agent
from langchain_classic.memory import ConversationBufferWindowMemory
from langchain_core.chat_history import InMemoryChatMessageHistory
from langchain_core.language_models import FakeListChatModel
from langchain_core.messages import HumanMessage
from langchain_core.tracers.run_collector import RunCollectorCallbackHandler
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.memory import InMemoryStore

import stanch
from stanch.integrations.langchain import StanchCallbackHandler, StanchMiddleware
from stanch.integrations.langgraph import StanchSaver

# A window of 50 turns must be full well before the end.
UNITS = 200
numbers = itertools.count()
store = stanch.open_store("agent.db")
model = FakeListChatModel(responses=["It has shipped."])
checkpointer = InMemorySaver()
in_memory = create_agent(model, checkpointer=checkpointer)
on_disk = create_agent(model, checkpointer=StanchSaver(store, ttl="7d", keep_last=100))
windowed = create_agent(model, middleware=[StanchMiddleware(store, turns=50)])
collector, handler = RunCollectorCallbackHandler(), StanchCallbackHandler(store)
items = InMemoryStore()
memory = ConversationBufferWindowMemory(k=5)
history = InMemoryChatMessageHistory()
conversations = {}
messages = []


def ask():
    return HumanMessage(f"Where is order {next(numbers)}? " * 100)


def converse(agent):
    thread_id = str(next(numbers))
    agent.invoke({"messages": [ask()]}, {"configurable": {"thread_id": thread_id}})
    return thread_id


def leak_langgraph_saver():
    converse(in_memory)


def fix_langgraph_saver__on_disk():
    converse(on_disk)


def fix_langgraph_saver__deleted():
    checkpointer.delete_thread(converse(in_memory))


def leak_langchain_tracer():
    model.invoke([ask()], {"callbacks": [collector]})


def fix_langchain_tracer():
    model.invoke([ask()], {"callbacks": [handler]})


def leak_langgraph_store():
    items.put(("notes",), str(next(numbers)), {"text": ask().content})


def fix_langgraph_store():
    leak_langgraph_store()
    for old in items.search(("notes",), limit=100)[:-10]:
        items.delete(old.namespace, old.key)


def leak_langchain_memory():
    memory.save_context({"input": ask().content}, {"output": "It has shipped."})


def fix_langchain_memory():
    leak_langchain_memory()
    del memory.chat_memory.messages[:-100]


def leak_langchain_history():
    history.add_messages([question := ask(), model.invoke([question])])


def fix_langchain_history():
    leak_langchain_history()
    del history.messages[:-100]


def leak_langchain_conversations():
    conversations[next(numbers)] = [question := ask(), model.invoke([question])]


def fix_langchain_conversations():
    history, question = store.history(str(next(numbers) % 7)), ask()
    history.extend([question, model.invoke([*history.window(turns=50), question])])


def leak_langchain_messages():
    messages.append(ask())
    messages.append(model.invoke(messages[-5:]))


def fix_langchain_messages():
    messages[:] = windowed.invoke({"messages": [*messages, ask()]})["messages"]
