"""The same loop in constant memory. All that naive.py keeps is kept here too, in review.db."""

import asyncio

from team import parse_arguments, team_at_work

import stanch


async def iterate(team, run, outputs, conversation):
    async with run.span("state tracker") as span:
        span.output = task = await team.track_state(span.atool_call)
    await conversation.aappend({"role": "user", "content": f"Review task {task}."})
    async with run.span("agent", input=task) as span:
        messages = await conversation.awindow(turns=10)
        span.output = answer = await team.work(span.atool_call, task, messages)
    await conversation.aappend({"role": "assistant", "content": answer["content"]})
    async with run.span("reviewer") as span:
        span.output = verdict = await team.review(span.atool_call, answer)
    await outputs.aappend({"files": answer["files"], **verdict})


async def main(store, options):
    async with team_at_work(options.calls) as team, store.execution("review") as run:
        outputs, conversation = run.list("outputs"), store.history(run.id)
        for number in range(options.iterations):
            with stanch.unit():
                async with run.span("iteration", input=number):
                    await iterate(team, run, outputs, conversation)

    past = store.load_execution(run.id)
    approved = sum(output["approved"] for output in past.list("outputs"))
    calls, files = past.tool_call_count, sum(1 for _ in past.files())
    print(f"{approved} approved, {calls} tool calls, {files} files, {len(conversation)} messages")


if __name__ == "__main__":
    with stanch.open_store("review.db") as store:
        asyncio.run(main(store, parse_arguments()))
