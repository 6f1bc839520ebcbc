"""`d1gguf mcp`, through the official client."""

import asyncio
import shutil

import pytest
from mcp import Client, StdioServerParameters

from .helpers import COMMAND, QUESTIONS, REFUND, ROOT, as_base64, assert_same, encoded, noise


def talk(conversation, *flags):
    async def connected():
        arguments = [*COMMAND[1:], "mcp", *map(str, flags)]
        async with Client(StdioServerParameters(command=COMMAND[0], args=arguments)) as client:
            await conversation(client)

    asyncio.run(connected())


def test_the_tools_answer_as_the_api(f32, exact, run):
    picture, file = encoded(noise((64, 64))), ROOT / "docs/examples/request.json"

    async def conversation(client):
        listed = [tool.name for tool in (await client.list_tools()).tools]
        assert listed == ["decide", "model_info", "ask_questions"]
        asked = {"state": {"text": REFUND}, "questions": QUESTIONS, "images": [as_base64(picture)]}
        decided, fixed, about, wrong = await asyncio.gather(
            client.call_tool("decide", asked),
            client.call_tool("ask_questions", {"state": REFUND}),
            client.call_tool("model_info"),
            client.call_tool("decide", {"state": "x", "questions": {"q": {"type": "box"}}}),
        )
        assert_same(decided.structured_content, exact.ask(asked))
        assert fixed.structured_content["answers"]["team"]["choice"] == "billing"
        assert about.structured_content["model"] == "demo-F32"
        assert wrong.is_error and "questions.q.type" in wrong.content[0].text

    talk(conversation, *f32.flags, "-q", file)


def test_the_handshake_needs_no_model_and_a_failed_load_is_tried_again(demo, tmp_path):
    async def conversation(client):
        assert len((await client.list_tools()).tools) == 2
        failed = await client.call_tool("model_info")
        assert failed.is_error and "neither a file" in failed.content[0].text
        shutil.copy(demo.files.model, tmp_path / "late.gguf")
        assert (await client.call_tool("model_info")).structured_content["model"] == "late"

    talk(conversation, "--model", tmp_path / "late.gguf")


@pytest.mark.parametrize("named", [True, False])
def test_no_path_outside_the_named_folders_is_opened(tmp_path, named):
    (inside := tmp_path / "open").mkdir()
    (tmp_path / "open-not").mkdir()
    for path in ("open/a.png", "open-not/a.png", "secret.png"):
        noise((64, 64)).save(tmp_path / path)
    (inside / "link.png").symlink_to(tmp_path / "secret.png")
    outside = ["../secret.png", "link.png", tmp_path / "open-not/a.png", tmp_path / "missing.png"]

    async def conversation(client):
        async def refusal(path, field="images"):
            asked = {"state": None, "questions": QUESTIONS, field: [str(path)]}
            result = await client.call_tool("decide", asked)
            return result.is_error and result.content[0].text

        [same] = {await refusal(path, field) for path in outside for field in ("images", "files")}
        assert "path within" in same
        assert {
            await refusal(p) for p in ("a.png", inside / "a.png", (inside / "a.png").as_uri())
        } == {False if named else same}

    talk(conversation, "--model", "demo", *["--allow-folder", inside] * named)
