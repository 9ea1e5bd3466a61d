"""The loop as a workflow engine usually runs it: everything is kept in memory until the end."""

import asyncio

from team import parse_arguments, team_at_work

import stanch

outputs = []
spans = []
conversation = []


def open_span(name):
    span = {"name": name, "tool_calls": []}
    spans.append(span)

    async def log(name, arguments, result):
        span["tool_calls"].append({"name": name, "arguments": arguments, "result": result})

    return log


async def iterate(team):
    task = await team.track_state(open_span("state tracker"))
    conversation.append({"role": "user", "content": f"Review task {task}."})
    answer = await team.work(open_span("agent"), task, conversation)
    conversation.append({"role": "assistant", "content": answer["content"]})
    verdict = await team.review(open_span("reviewer"), answer)
    outputs.append({"files": answer["files"], **verdict})


async def main(options):
    async with team_at_work(options.calls) as team:
        for _ in range(options.iterations):
            with stanch.unit():
                await iterate(team)

    approved = sum(output["approved"] for output in outputs)
    calls = sum(len(span["tool_calls"]) for span in spans)
    files = len({file["id"] for output in outputs for file in output["files"]})
    print(f"{approved} approved, {calls} tool calls, {files} files, {len(conversation)} messages")


if __name__ == "__main__":
    asyncio.run(main(parse_arguments()))
