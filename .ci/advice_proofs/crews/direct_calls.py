"""A program that has a crew also calls its model directly, in a home folder that is new."""

import functools
import itertools
import subprocess

UNITS = 80
orders = itertools.count()


@functools.cache
def start():
    # CrewAI is imported only now, because it reads its settings on import.
    from crewai import LLM, Agent, Crew, Task

    llm = LLM(model="openai/gpt-4o-mini")
    clerk = Agent(role="Clerk", goal="Answer", backstory="Knows the orders.", llm=llm)
    task = Task(description="Greet the user.", expected_output="A sentence.", agent=clerk)
    return llm, Crew(agents=[clerk], tasks=[task])


def leak_crewai_trace_events():
    llm, _ = start()
    llm.call(f"Where is order {next(orders)}? " * 50)


def fix_crewai_trace_events():
    if not start.cache_info().currsize:
        subprocess.run(["crewai", "traces", "disable"], check=True)
    leak_crewai_trace_events()
