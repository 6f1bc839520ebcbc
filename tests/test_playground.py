"""The playground, used in a real browser as a newcomer would use it."""

import base64
import io
import json
import os
import re
import shutil
import subprocess
import sys

import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from scripts.servers import D1GGUF_SERVE, serving

from .helpers import KEY, QUESTIONS, REFUND, assert_same, encoded, noise, read_lines, write_lines

ASKING = "**/v1/systemone"
SVG = b'<svg xmlns="http://www.w3.org/2000/svg" width="40" height="30"><circle r="9"/></svg>'
DELIVER = """([kind, name, bytes]) => {
    const data = new DataTransfer();
    data.items.add(new File([new Uint8Array(bytes)], name));
    document.dispatchEvent(kind === "drop"
        ? new DragEvent(kind, {dataTransfer: data})
        : new ClipboardEvent(kind, {clipboardData: data}));
}"""
# A read waits for the writes before it.
STORED_PICTURES = "import('./playground/storage.js').then(storage => storage.loadPictures())"

expect.set_options(timeout=30_000)  # only keeps a broken test from hanging


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def tab(browser):
    """Fails its test on a script error, a breach of the CSP, or a request to another host."""
    problems, local = [], ("http://127.0.0.1:", "data:")
    with browser.new_context() as context:
        tab = context.new_page()
        tab.on("pageerror", lambda error: problems.append(error))
        tab.on("console", lambda line: "Security Policy" in line.text and problems.append(line))
        tab.on("request", lambda request: request.url.startswith(local) or problems.append(request))
        tab.on("dialog", lambda dialog: dialog.accept())
        yield tab
    assert problems == []


@pytest.fixture
def page(tab, server):
    tab.goto(server.url)
    return tab


def press(within, name):
    within.get_by_role("button", name=name, exact=True).click()


def field(within, name):
    return within.get_by_label(name, exact=True)


def card(page, number):
    return page.get_by_role("group", name=f"Question {number}", exact=True)


def add_question(page, wording, kind, *options):
    """Types as a person would, into whichever field the page has given the focus."""
    press(page, "Add a question")
    page.keyboard.insert_text(wording)
    added = card(page, page.locator(".card").count())
    field(added, "Kind of answer").select_option(label=kind)
    if options:
        added.locator("li textarea").first.fill(options[0])
    for option in options[1:]:
        page.keyboard.press("Enter")
        page.keyboard.insert_text(option)
    return added


def remove_questions(page):
    press(page, "Start empty")
    press(page, "Remove question 1")


def write_json(page, text):
    press(page, "JSON")
    page.fill("#json", text)


def choose(page, files):
    """All but an SVG claim to be PNG files, so the page must go by their bytes."""
    types = {name: "image/svg+xml" if name.endswith(".svg") else "image/png" for name in files}
    with page.expect_file_chooser() as chooser:
        press(page, "Add pictures")
    chooser.value.set_files(
        [{"name": name, "mimeType": types[name], "buffer": data} for name, data in files.items()]
    )


def ask(page):
    """The response to pressing Ask, once the page shows it."""
    with page.expect_response(ASKING) as response:
        press(page, "Ask")
    expect(page.locator("#status")).to_have_text("The answers are ready.")
    return response.value


def ask_and_hold(page):
    """Presses Ask, and keeps the request from the server until the route is told to continue."""
    held = []
    page.route(ASKING, lambda route: held.append(route), times=1)
    press(page, "Ask")
    expect(page.locator("#cancel")).to_be_visible()
    while not held:
        page.evaluate("new Promise(requestAnimationFrame)")
    return held[0]


def sent_pictures(response):
    urls = response.request.post_data_json.get("images", [])
    return [base64.b64decode(url.partition(",")[2]) for url in urls]


def as_typed(text):
    """JSON's content in a form where order and digits count."""
    return json.loads(text, object_pairs_hook=tuple, parse_float=lambda digits: ("number", digits))


def expect_mistake(control, words):
    expect(control).to_have_attribute("aria-invalid", "true")
    expect(control).to_have_accessible_description(re.compile(re.escape(words)))


def test_the_example_is_answered_with_the_servers_probabilities(page):
    expect(page.locator("#key")).to_be_hidden()
    expect(page.locator("#toy")).to_be_hidden()
    response = ask(page)
    assert response.request.post_data_json == {"state": REFUND, "questions": QUESTIONS}
    refund, team, urgency = response.json()["answers"].values()
    shares = [refund["noul"], 1 - refund["noul"]]
    shares += [*team["probabilities"].values(), *urgency["probabilities"].values()]
    expect(page.locator(".share")).to_have_text([f"{share:.1%}" for share in shares])
    widths = [bar.bounding_box()["width"] for bar in page.locator(".bar").all()]
    full = page.locator(".track").first.bounding_box()["width"]
    assert widths == pytest.approx([full * share for share in shares], abs=1)
    level = max(urgency["probabilities"], key=urgency["probabilities"].get)
    expect(page.locator(".verdict")).to_have_text(["Yes", "billing", urgency["legend"][level]])


def test_every_kind_of_question_is_asked_without_json(page):
    remove_questions(page)
    page.fill("#state", REFUND)
    late = add_question(page, "Is it late?", "Yes or no")
    late.get_by_text("Describe yes and no").click()
    field(late, "What counts as yes").fill("Overdue")
    floor = add_question(page, "<b>Which</b> floor?", "One of several", "2", "<i>", "1")
    field(floor, "Description of option 1").fill("Upstairs")
    press(floor, "Move option 3 up")
    add_question(page, "Stars?", "A level on a scale", *"12345")
    topics = add_question(page, "Topics?", "Any that apply", "billing", "a.b", "shipping")
    field(topics, "Name").fill("topics")

    response = ask(page)
    questions = {
        "Is it late?": ("noul", "Is it late?", {"true": "Overdue"}),
        "<b>Which</b> floor?": (
            "choice",
            "<b>Which</b> floor?",
            {"2": "Upstairs", "1": None, "<i>": None},
        ),
        "Stars?": ("score", "Stars?", list("12345")),
        "topics": ("multi", "Topics?", ["billing", "a.b", "shipping"]),
    }
    sent = response.request.post_data_json["questions"]
    assert json.dumps({k: list(q.values()) for k, q in sent.items()}) == json.dumps(questions)
    expect(page.locator(".answer h3")).to_have_text([q[1] for q in questions.values()])
    labels = ["Yes", "No", "2", "1", "<i>", *"12345", "billing", "a.b", "shipping"]
    expect(page.locator(".label")).to_have_text(labels)
    answers = response.json()["answers"]
    stars = list(answers["Stars?"]["probabilities"].values())
    expect(page.locator(".verdict").nth(2)).to_have_text(str(stars.index(max(stars)) + 1))
    applies = {label: answers[f"topics.{label}"]["noul"] for label in labels[-3:]}
    last = page.locator(".answer").last
    expect(last.locator(".share")).to_have_text([f"{p:.1%}" for p in applies.values()])
    verdict = ", ".join(label for label, p in applies.items() if p >= 0.5)
    expect(last.locator(".verdict")).to_have_text(verdict or "None of these")


def test_json_keeps_its_order_digits_and_fields_through_the_form(page):
    state = '{"2": 12345678901234567890123, "1": [1.50, -0.1e-2, true, null, {}]}'
    questions = """{
      "2": {"type": "choice", "instructions": "One\\ntwo", "criteria": {"9": "x\\ny", "8": null}},
      "1": {"type": "noul", "instructions": "Late?", "criteria": {"true": "Yes", "false": "No"}},
      "own": {"type": "noul", "instructions": "Late?", "ticket": 12345678901234567890123},
      "sides": {"Type": "noul", "instructions": "Late?", "criteria": {"yes": "Overdue"}},
      "numbers": {"type": "score", "instructions": "Stars?", "criteria": [1, 2.50]},
      "nested": {"type": "choice", "instructions": {"ask": "Who?"}, "criteria": ["b", "a"]},
      "__proto__": {"type": "choice", "criteria": {"": "None", "__proto__": {"a": 1}}}}"""
    page.fill("#state", state)
    expect(page.locator("#state")).to_have_accessible_description("This is read as JSON.")
    write_json(page, questions)
    press(page, "Form")
    expect(page.locator(".card pre")).to_have_count(5)
    press(page, "JSON")
    expect(page.locator("#json")).to_have_value(questions)
    press(page, "Form")
    field(card(page, 2), "What counts as no").fill("In time")
    edited = questions.replace('"No"', '"In time"')
    sent = ask(page).request.post_data
    assert as_typed(sent) == as_typed(f'{{"state": {state}, "questions": {edited}}}')
    press(page, "JSON")
    assert as_typed(page.input_value("#json")) == as_typed(edited)


def test_broken_json_is_explained_and_kept(page):
    page.fill("#state", '{"a": 1,}')
    expect(page.locator("#state-note")).to_contain_text("read as plain text")
    broken = '{"q": {\n"type": "noul"\n"instructions": "Late?"}}'
    write_json(page, broken)
    press(page, "Form")
    expect_mistake(page.locator("#json"), "Line 3 needs a comma or }")
    page.reload()
    expect(page.locator("#json")).to_have_value(broken)
    for text, words in {
        "Is it late?": "This is not JSON yet",
        "": "Add at least one question",
        "[]": "Put the questions in braces",
        '{"q": {"instructions": "Who?", "criteria": {"a": "x", "a": "y"}}}': "“a” is listed twice",
        '{"q": {"type": "box"}}': "In “q”: “type”: 'box' is not",
        '{"q": {"type": "choice", "criteria": {}}}': "In “q”: “criteria”: list at least 1.",
    }.items():
        page.fill("#json", text)
        expect(page.locator(".mistake")).to_have_count(0)
        press(page, "Ask")
        expect_mistake(page.locator("#json"), words)


def test_mistakes_are_named_beside_their_fields(page):
    remove_questions(page)
    press(page, "Ask")
    expect_mistake(page.locator("#add-question"), "Add at least one question.")
    blank = add_question(page, "", "Yes or no")
    bare = add_question(page, "Who?", "One of several")
    twice = add_question(page, "Who?", "Any that apply", "a", "a")
    press(page, "Ask")
    expect_mistake(field(blank, "Question"), "Write the question.")
    expect(field(blank, "Question")).to_be_focused()
    expect_mistake(field(bare, "Option 1"), "List at least 2 options.")
    expect_mistake(field(twice, "Question"), "This is asked above.")
    expect_mistake(field(twice, "Option 2"), "“a” is listed twice.")
    page.keyboard.insert_text("Late?")
    expect(blank.locator(".mistake, [aria-invalid]")).to_have_count(0)
    expect(page.locator(".mistake")).to_have_count(3)


def test_the_servers_objections_go_beside_their_fields(page):
    page.fill("#state", '[{"type": "image_url", "image_url": "cat.png"}]')
    press(page, "Ask")
    expect_mistake(page.locator("#state"), "no link is fetched")
    page.fill("#state", REFUND)
    wording = field(card(page, 2), "Question")
    wording.fill(base64.b64encode(encoded(noise((8, 8)))).decode())
    press(page, "Ask")
    expect_mistake(wording, "pictures go in")
    wording.fill("Who?")
    choose(page, {"fine.png": encoded(noise((8, 8))), "thin.png": encoded(noise((900, 2)))})
    press(page, "Ask")
    expect_mistake(field(page, "Remove thin.png"), "it is 900x2")


def test_pictures_keep_their_order_and_can_be_removed(page):
    slow, quick, dropped, pasted = (encoded(noise((side, side))) for side in (900, 8, 9, 10))
    choose(page, {"slow.png": slow, "quick.png": quick})
    page.evaluate(DELIVER, ["drop", "dropped.png", list(dropped)])
    page.evaluate(DELIVER, ["paste", "pasted.png", list(pasted)])
    captions = ["1. slow.png", "2. quick.png", "3. dropped.png", "4. pasted.png"]
    expect(page.locator(".caption")).to_have_text(captions)
    expect(field(page, "Remove slow.png")).to_have_text("Remove")
    press(page, "Remove slow.png")
    expect(field(page, "Remove quick.png")).to_be_focused()
    assert sent_pictures(ask(page)) == [quick, dropped, pasted]


def test_files_that_only_the_browser_or_the_server_or_neither_can_read(page):
    tiff, ppm = (encoded(noise((16, 16)), kind) for kind in ("TIFF", "PPM"))
    cut = encoded(noise((16, 16)))[:20]
    choose(page, {"notes.png": b"text", "a.tif": tiff, "cut.png": cut, "b.ppm": ppm, "c.svg": SVG})
    expect_mistake(page.locator("#add-pictures"), "“notes.png” is not a picture")
    expect_mistake(page.locator("#add-pictures"), "“cut.png” is damaged")
    expect(page.locator(".caption")).to_have_text(["1. a.tif", "2. b.ppm", "3. c.svg (as PNG)"])
    expect(page.locator(".preview")).to_have_text(["No preview", "No preview", ""])
    *untouched, converted = sent_pictures(ask(page))
    assert untouched == [tiff, ppm]
    assert Image.open(io.BytesIO(converted), formats=["PNG"]).size == (40, 30)


def test_work_survives_a_reload_until_the_example_is_asked_for(page):
    page.fill("#state", "My parcel is late.")
    add_question(page, "Which floor?", "One of several", "2", "1")
    choose(page, {"a.png": encoded(noise((8, 8))), "b.png": encoded(noise((9, 9)))})
    before = ask(page).request.post_data
    page.evaluate(STORED_PICTURES)
    page.reload()
    expect(page.locator("#pictures img")).to_have_count(2)
    assert ask(page).request.post_data == before
    press(page, "Back to the example")
    expect(page.locator(".answer, #pictures li")).to_have_count(0)
    page.evaluate(STORED_PICTURES)
    page.reload()
    assert ask(page).request.post_data_json == {"state": REFUND, "questions": QUESTIONS}


@pytest.mark.parametrize(
    ("sabotage", "warned"),
    [
        ("Object.defineProperty(window, 'localStorage', {get() { throw new Error(); }})", True),
        ("Object.defineProperty(window, 'indexedDB', {get() { throw new Error(); }})", True),
        ("IDBObjectStore.prototype.put = function () { this.transaction.abort(); }", True),
        ('Storage.prototype.getItem = () => \'{"editor": {"drafts": [7]}}\'', False),
    ],
    ids=["text blocked", "pictures blocked", "pictures full", "another shape"],
)
def test_bad_storage_does_not_break_the_page(tab, server, sabotage, warned):
    tab.add_init_script(sabotage)
    tab.goto(server.url)
    choose(tab, {"a.png": encoded(noise((8, 8)))})
    assert len(sent_pictures(ask(tab))) == 1
    expect(tab.locator("#unsaved")).to_be_visible(visible=warned)


def test_answers_are_marked_as_old_after_any_edit(page):
    old = page.locator("#old")
    ask(page)
    press(page, "JSON")
    press(page, "Form")
    expect(old).to_be_hidden()
    for control in (page.locator("#state"), field(card(page, 3), "Level 1")):
        asked = control.input_value()
        control.fill("Other")
        expect(old).to_be_visible()
        control.fill(asked)
        expect(old).to_be_hidden()
    choose(page, {"a.png": encoded(noise((8, 8)))})
    expect(old).to_be_visible()
    ask(page)
    expect(old).to_be_hidden()


def test_answers_arrive_as_old_after_an_edit_during_the_request(page):
    request = ask_and_hold(page)
    field(card(page, 1), "Question").fill("Is it late?")
    request.continue_()
    expect(page.locator(".answer h3").first).to_have_text(QUESTIONS["refund"]["instructions"])
    expect(page.locator("#old")).to_be_visible()


def test_a_slow_request_shows_progress_and_can_be_cancelled(page):
    page.clock.install()
    ask_and_hold(page)
    expect(page.get_by_role("progressbar")).to_be_visible()
    page.clock.fast_forward(5000)
    expect(page.locator("#clock")).to_have_text(re.compile(r"\d+ s"))
    with page.expect_event("requestfailed"):
        press(page, "Cancel")
    expect(page.locator("#status")).to_have_text("Cancelled.")
    expect(page.locator("#progress")).to_be_hidden()
    expect(page.locator("#failure")).to_be_hidden()
    expect(page.locator("#ask")).to_be_focused()
    ask(page)


def test_a_refusal_gives_its_cause(page):
    busy = {"detail": {"error_type": "rate_limit_error", "message": "the queue is full"}}
    ask_and_hold(page).fulfill(status=429, json=busy)
    expect(page.locator("#failure")).to_contain_text("busy. Ask again in a moment (the queue is")
    ask_and_hold(page).fulfill(status=502, body="<h1>Bad Gateway</h1>")
    expect(page.locator("#failure")).to_contain_text("(status 502) did not come from d1gguf")


def test_the_demo_is_called_a_toy_and_a_stopped_server_is_named(tab):
    with serving(D1GGUF_SERVE, "--model", "demo") as running:
        tab.goto(running.url)
        expect(tab.get_by_text("A toy model, not d1-3B")).to_be_visible()
    press(tab, "Ask")
    address = running.url.removeprefix("http://")
    expect(tab.locator("#failure")).to_contain_text(f"The server at {address} cannot be reached.")


def test_on_a_phone_nothing_overflows_and_the_answers_come_into_view(page):
    page.set_viewport_size({"width": 360, "height": 640})
    field(card(page, 2), "Option 3").fill("long" * 30)
    expect(page.locator("#ask")).to_be_in_viewport(ratio=1)
    expect(page.locator("#results")).not_to_be_in_viewport()
    ask(page)
    expect(page.locator(".answer").first).to_be_in_viewport(ratio=1)
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_the_keyboard_asks_and_every_control_has_a_name(page):
    field(card(page, 3), "Level 1").press("Control+Enter")
    expect(page.locator(".label")).to_have_count(8)
    controls = re.findall(
        r"- '?(?:textbox|button|combobox)(.*)", page.locator("body").aria_snapshot()
    )
    assert len(controls) > 30
    assert all(re.match(r' "\w', name) for name in controls)


def test_it_works_under_a_proxys_prefix(tab, server):
    def forward(route):
        before, prefix, path = route.request.url.partition("/prefix")
        assert prefix
        route.fulfill(response=route.fetch(url=before + path))

    tab.route("**/*", forward)
    tab.goto(f"{server.url}/prefix/")
    assert ask(tab).url == f"{server.url}/prefix/v1/systemone"


def test_a_wrong_key_is_told_from_none_and_no_key_is_stored(tab, keyed_server):
    tab.goto(keyed_server.url)
    key = field(tab, "API key")
    expect(key).to_be_visible()
    for typed, words in {"": "Enter this", "other": "key is wrong", "ключ": "key is wrong"}.items():
        key.fill(typed)
        press(tab, "Ask")
        expect_mistake(key, words)
    key.fill(KEY)
    tab.fill("#state", "Saved now")
    ask(tab)
    stored = json.dumps(tab.context.storage_state(indexed_db=True))
    assert "Saved now" in stored
    assert KEY not in stored


@pytest.mark.parametrize("which", ["server", "keyed_server"])
def test_snippets_run_as_copied_and_keep_text_as_text(tab, which, request, exact, tmp_path):
    keyed = which == "keyed_server"
    state = "It's $(touch made) \\n `touch made` ''' \"é\" %s $&"
    picture = encoded(noise((256, 256)), "BMP")  # more than one argument of a program can hold
    expected = exact.system_one(state, QUESTIONS, [picture])
    tab.context.grant_permissions(["clipboard-read", "clipboard-write"])
    tab.goto(request.getfixturevalue(which).url)
    if keyed:
        tab.fill("#key", KEY)
    tab.fill("#state", state)
    choose(tab, {"a.bmp": picture})
    environment = {**os.environ, "D1GGUF_API_KEY": KEY} if keyed else None
    for name, runner, start in (("curl", "sh", "printf"), ("Python", sys.executable, "import")):
        press(tab, f"Copy as {name}")
        expect(tab.locator("#snippet")).to_have_value(re.compile(f"^{start}"))
        snippet = tab.evaluate("navigator.clipboard.readText()")
        assert KEY not in snippet
        printed = subprocess.check_output(
            [runner], input=snippet.encode(), cwd=tmp_path, env=environment
        )
        reply = json.loads(printed)
        assert reply["usage"]["input_tokens"] == expected["usage"]["input_tokens"]
        refund = reply["answers"]["refund"]["noul"]
        assert refund == pytest.approx(expected["answers"]["refund"]["noul"], rel=1e-2)
    assert not (tmp_path / "made").exists()


def test_without_a_clipboard_the_snippet_is_selected(page):
    page.evaluate("delete Navigator.prototype.clipboard")
    press(page, "Copy as curl")
    expect(page.locator("#snippet")).to_be_focused()
    assert (
        page.evaluate("getSelection().toString()").strip() == page.input_value("#snippet").strip()
    )


def test_batch_gives_the_same_answers_from_the_exported_questions(page, run, f32, tmp_path):
    add_question(page, "Quel étage?", "One of several", "2", "1")
    add_question(page, "Topics?", "Any that apply", "billing", "shipping")
    shown = ask(page).json()["answers"]
    with page.expect_download() as download:
        press(page, "Download questions")
    download.value.save_as(exported := tmp_path / download.value.suggested_filename)
    assert f"-q {exported.name}" in page.input_value("#snippet")
    rows = write_lines(tmp_path / "rows.jsonl", [REFUND])
    result = run("batch", rows, "-q", exported, "-o", "out.jsonl", *f32.flags)
    assert result.code == 0, result.err
    [row] = read_lines(tmp_path / "out.jsonl")
    assert list(row["answers"]["Quel étage?"]["probabilities"]) == ["2", "1"]
    assert_same(row, {"answers": shown}, tolerance=1e-3)
