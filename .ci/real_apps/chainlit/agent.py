import chainlit
from openai import AsyncOpenAI

client = AsyncOpenAI()


@chainlit.on_message
async def answer(message: chainlit.Message):
    reply = chainlit.Message(content="")
    messages = chainlit.chat_context.to_openai()
    async for part in await client.chat.completions.create(
        model="fake", messages=messages, stream=True
    ):
        await reply.stream_token(part.choices[0].delta.content or "")
    await reply.send()
