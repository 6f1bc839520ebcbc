import ast
import json
import os
import shutil
import subprocess
import sys

import pytest
from playwright.sync_api import expect, sync_playwright

from .helpers import KEY, encoded, noise

DROP = """bytes => {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File([new Uint8Array(bytes)], "a.png", {type: "image/png"}));
    document.dispatchEvent(new DragEvent("drop", {dataTransfer}));
}"""


@pytest.fixture
def page():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        problems = []
        page.on("pageerror", lambda error: problems.append(error))
        page.on(
            "request", lambda r: r.url.startswith(("http://127.", "data:")) or problems.append(r)
        )
        yield page
        assert problems == []


def test_ask_with_a_picture_and_see_bars(page, server):
    page.goto(server.url)
    expect(page.locator("#key")).to_be_hidden()
    page.click("#ask")
    expect(page.locator("#answers")).to_contain_text("team → billing")
    expect(page.locator(".bar")).to_have_count(8)
    page.evaluate(DROP, list(encoded(noise((64, 64)))))
    expect(page.locator("#thumbs img")).to_have_count(1)
    page.fill("#questions", json.dumps({"<b>q</b>": {"type": "choice", "criteria": ["<i>", "x"]}}))
    for _ in range(2):
        page.click("#ask")
        expect(page.locator("#answers h2")).to_contain_text("<b>q</b>")
    assert int(page.inner_text("#stats").split(", ")[2].split()[0]) > 64
    page.fill("#questions", '{"q": {"type": "box"}}')
    page.click("#ask")
    expect(page.locator("#error")).to_contain_text("questions.q.type")


def test_copied_requests_run_and_keep_text_as_text(page, keyed_server, exact, tmp_path):
    state = "It's $(touch made) \\n `touch made` ''' \"é\""
    page.goto(keyed_server.url)
    page.fill("#state", state)
    page.click("#ask")
    page.fill("#key", KEY)
    page.click("#ask")
    expect(page.locator(".bar")).to_have_count(8)
    expected = exact.system_one(state, json.loads(page.input_value("#questions")))
    for button, runner in (("#curl", "sh"), ("#python", sys.executable)):
        page.click(button)
        command = [runner, "-c", page.inner_text("#snippet")]
        keyed = {**os.environ, "D1GGUF_API_KEY": KEY}
        printed = ast.literal_eval(
            subprocess.check_output(command, cwd=tmp_path, env=keyed, text=True)
        )
        refund = printed.get("answers", printed)["refund"]["noul"]
        assert refund == pytest.approx(expected["answers"]["refund"]["noul"], rel=1e-2)
    assert not (tmp_path / "made").exists()
