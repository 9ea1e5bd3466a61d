"""Models for the OpenAI Agents SDK and Pydantic AI that keep nothing, and look each question up.

Each answers with what its tool `look_up` returned, and the question before, which shows that it
was given the conversation.
"""

import json
import uuid


def for_openai_agents(seen=lambda items: None):
    from agents import Model, ModelResponse, Usage
    from agents.testing.model import assistant_message, function_call

    class Fake(Model):
        async def get_response(self, system_instructions, input, *others, **options):
            seen(input)
            questions = [each["content"] for each in input if each.get("role") == "user"]
            new = uuid.uuid4().hex
            if input[-1].get("type") == "function_call_output":
                item = assistant_message(
                    f"{input[-1]['output']} after {questions[-2:-1]}", item_id=new
                )
            else:
                item = function_call("look_up", json.dumps({"topic": questions[-1]}), call_id=new)
            return ModelResponse(output=[item], usage=Usage(), response_id=None)

        def stream_response(self, *others, **options):
            raise NotImplementedError

    return Fake()


def for_pydantic_ai(seen=lambda messages: None):
    from pydantic_ai import ModelResponse, TextPart, ToolCallPart
    from pydantic_ai.models.function import FunctionModel

    async def respond(messages, info):
        seen(messages)
        parts = [part for message in messages for part in message.parts]
        questions = [part.content for part in parts if part.part_kind == "user-prompt"]
        if parts[-1].part_kind != "tool-return":
            return ModelResponse([ToolCallPart("look_up", {"topic": questions[-1]})])
        answer = f"{parts[-1].content} after {questions[-2:-1]}"
        if info.output_tools:
            return ModelResponse([ToolCallPart(info.output_tools[0].name, {"response": [answer]})])
        return ModelResponse([TextPart(answer)])

    return FunctionModel(respond)
