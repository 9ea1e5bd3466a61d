"""Each request is a new conversation with an agent of Google's ADK."""

from google.adk.agents import LlmAgent
from google.adk.models import BaseLlm, LlmResponse
from google.adk.runners import InMemoryRunner, Runner
from google.adk.sessions.sqlite_session_service import SqliteSessionService
from google.genai.types import Content, Part

UNITS = 100


class Echo(BaseLlm):
    async def generate_content_async(self, llm_request, stream=False):
        text = llm_request.contents[-1].parts[0].text.upper()
        yield LlmResponse(content=Content(role="model", parts=[Part(text=text)]))


agent = LlmAgent(name="support", model=Echo(model="echo"))
runner = InMemoryRunner(agent, app_name="support")
on_disk = Runner(
    agent=agent, app_name="support", session_service=SqliteSessionService("sessions.db")
)


async def converse(runner):
    session = await runner.session_service.create_session(app_name="support", user_id="ada")
    message = Content(role="user", parts=[Part(text=f"Where is order {session.id}? " * 50)])
    async for event in runner.run_async(user_id="ada", session_id=session.id, new_message=message):
        assert event.content
    return session.id


async def leak_adk_sessions():
    await converse(runner)


async def fix_adk_sessions__on_disk():
    await converse(on_disk)


async def fix_adk_sessions__deleted():
    session_id = await converse(runner)
    await runner.session_service.delete_session(
        app_name="support", user_id="ada", session_id=session_id
    )
