"""The server as others' unmodified tools see it."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import typesafe_sdk as sdk

from .helpers import KEY, QUESTIONS, TEAMS, encoded, noise, text

TOOLS = Path(sys.executable).parent


@pytest.mark.parametrize("keyed", [False, True])
def test_jevcompat_passes_every_must_and_should(server, keyed_server, tmp_path, keyed):
    target = [keyed_server.url, "--key", KEY] if keyed else [server.url]
    command = [TOOLS / "jevcompat", "test", *target, "--json", tmp_path / "report.json"]
    result = subprocess.run(command, capture_output=True, text=True)
    report = json.loads((tmp_path / "report.json").read_text())
    not_passed = {item["id"] for item in report["results"] if item["status"] != "pass"}
    other_mode = (
        {"auth.ignored-when-off"} if keyed else {"auth.bearer", "auth.missing", "auth.invalid"}
    )
    # errors.shape is tried only when a server refuses a model's name; test_server.py covers it.
    assert {item["id"] for item in report["results"] if item["status"] == "fail"} == set()
    assert not_passed - {"errors.shape"} == other_mode and result.returncode == 0, result.stdout


def test_the_sdk_with_compression_and_a_picture(keyed_server, exact):
    client = sdk.TypeSafeClient(api_key=KEY, base_url=keyed_server.url, compression="zstd")
    asked = {"team": sdk.Choice(instructions="Which team should handle this?", criteria=TEAMS)}
    picture = encoded(noise((300, 200)))
    for sent, same in [
        (text(400), (text(400), QUESTIONS)),
        (sdk.Image(picture), (None, QUESTIONS, [picture])),
    ]:
        reply = client.system_one(state=sent, questions=asked)
        expected = exact.system_one(*same)["answers"]["team"]["probabilities"]
        assert reply.answers["team"].probabilities == pytest.approx(expected, abs=1e-4)
        assert reply.request_id
    assert [model.name for model in client.models.list().models] == ["demo-F32"]


def test_the_sdk_raises_its_own_errors(keyed_server):
    def ask(key, state, question):
        client = sdk.TypeSafeClient(api_key=key, base_url=keyed_server.url)
        client.system_one(state=state, questions={"q": question})

    with pytest.raises(sdk.TypeSafeAuthenticationError):
        ask("wrong", "x", sdk.Noul(instructions="?"))
    with pytest.raises(sdk.TypeSafeBadRequestError, match="32,768"):
        ask(KEY, " the" * 33_000, sdk.Noul(instructions="?"))
    with pytest.raises(sdk.TypeSafeUnprocessableEntityError, match="box"):
        ask(KEY, sdk.Image(encoded(noise((64, 64)))), sdk.Box(instructions="Where?"))


def test_requests_generated_from_the_openapi_spec_get_no_5xx(server, tmp_path):
    checks = "not_a_server_error,response_schema_conformance"
    flags = ["--checks", checks, "--seed", "1", "--max-examples", "150", "--mode", "all"]
    command = [TOOLS / "schemathesis", "run", f"{server.url}/openapi.json", *flags]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
    metrics = server.client.get("/metrics").text
    assert 'status="422"' in metrics and 'status="5' not in metrics
