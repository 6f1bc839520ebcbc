"""One document gives one answer everywhere, and what it holds is seen or refused by name."""

import json
import textwrap
from dataclasses import dataclass
from datetime import date

import numpy as np
import pandas
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pydantic import BaseModel

from d1gguf import InvalidRequest
from d1gguf.request.document import parse_request, read_request, state_text
from d1gguf.request.pictures import load_pictures

from .helpers import QUESTIONS, Q, as_base64, assert_same, encoded, noise, read_lines, write_lines

PNG = encoded(noise((64, 64)))
BASE64 = as_base64(PNG)
URL = f"data:image/png;base64,{BASE64}"
ASSET = {"type": "image", "format": "png", "data_base64": BASE64}
PART = {"type": "image_url", "image_url": {"url": URL}}
WORDS = {"type": "text", "text": "hi"}
SOURCE = {"type": "base64", "media_type": "image/png", "data": BASE64}

# A document's fields, and the state that the model must read beside the picture.
WITH_A_PICTURE = {
    "data URL": ({"state": "a", "images": [URL]}, "a"),
    "bare base64": ({"State": "a", "Images": BASE64}, "a"),
    "files": ({"files": [URL]}, None),
    "asset": ({"state": "a\nQw7RtY2uIo9P", "assets": {"Qw7RtY2uIo9P": ASSET}}, "a\n[picture 1]"),
    "named asset": ({"state": "the front", "assets": {"front": ASSET}}, "the front"),
    "only an asset": ({"state": "front\n", "assets": {"front": ASSET}}, None),
    "messages": ({"state": [{"content": [PART, WORDS]}]}, [{"content": [WORDS]}]),
    "one message": ({"state": {"content": [PART]}}, {"content": []}),
    "another key": ({"state": {"chat": [{"content": [PART]}]}}, {"chat": [{"content": []}]}),
    "input_image": ({"state": [{"type": "input_image", "image_url": URL}, WORDS]}, [WORDS]),
    "source": ({"state": {"content": [{"type": "image", "source": SOURCE}]}}, {"content": []}),
    "in a message": ({"state": [{"images": [BASE64]}]}, [{"images": ["[picture 1]"]}]),
    "in prose": ({"state": f"See ![]({URL})."}, "See ![]([picture 1])."),
    "wrapped": ({"state": f"See\n{textwrap.fill(BASE64, 76)} now"}, "See\n[picture 1] now"),
    "any type": ({"state": [f"data:text/plain;base64,{BASE64}", 1]}, ["[picture 1]", 1]),
    "URL-safe": ({"state": {"a": BASE64.translate({43: "-", 47: "_"})}}, {"a": "[picture 1]"}),
    "captioned": (
        {"state": [{"type": "image_url", "image_url": URL, "caption": "late"}]},
        json.dumps(
            [{"type": "image_url", "image_url": "[picture 1]", "caption": "late"}], indent=2
        ),
    ),
    "PPM": ({"state": "a", "images": [as_base64(encoded(noise((64, 64)), "PPM"))]}, "a"),
    "the state itself": ({"state": URL}, None),
}


@pytest.mark.parametrize("form", WITH_A_PICTURE)
def test_a_picture_is_seen_through_every_interface(run, tmp_path, f32, exact, server, alone, form):
    fields, state = WITH_A_PICTURE[form]
    document = {**fields, "questions": QUESTIONS}
    path = write_lines(tmp_path / "in.jsonl", [document])
    assert run("batch", path, "-o", "out.jsonl", *f32.flags).code == 0
    for reply in (
        exact.ask(document),
        json.loads(run("ask", path, "--json", *f32.flags).out),
        read_lines("out.jsonl")[0],
        server.client.post("/v1/systemone", json=document).json(),
    ):
        assert_same(reply, alone(state, QUESTIONS, [PNG]))


def test_system_one_finds_pictures_as_documents_do(exact, alone):
    expected = alone({"content": []}, QUESTIONS, [PNG, PNG])
    assert_same(exact.system_one({"content": [PART]}, QUESTIONS, [URL]), expected)


@given(
    st.from_regex(
        r"[A-Za-z0-9]{5}[0-9][a-z][A-Z][A-Za-z0-9_-]{4,30}|<image:[0-9a-f]{32}>", fullmatch=True
    )
)
def test_an_opaque_name_never_reaches_the_prompt(name):
    asked = {"q": {**Q, "instructions": f"Is {name} late?"}}
    request = read_request({"state": {name: [name]}, "questions": asked, "assets": {name: ASSET}})
    assert json.loads(request.state) == {"[picture 1]": ["[picture 1]"]}
    assert request.questions["q"].instructions == "Is [picture 1] late?"


@pytest.mark.parametrize(
    "state",
    [
        'My src="data:image/png;base64,iVBORw0KGgo..." does not show.',
        {"files": [{"type": "image", "url": "cat.png"}]},
        {"content": [{"type": "document", "source": {"type": "text", "data": "Refund me"}}]},
        f'<img src="data:image/svg+xml;base64,{as_base64(b"<svg>" * 40)}">',
        {"token": "QWxhZGRpbjpvcGVuIHNlc2FtZQ" * 4},
    ],
)
def test_text_about_pictures_stays_text(state):
    request = read_request({"state": state, "questions": {"q": Q}, "audio": None})
    assert (request.state, request.images) == (state_text(state), ())


WAV = "data:audio/wav;base64," + as_base64(b"RIFF" + bytes(99))
REFUSED = {
    "audio": {"audio": [WAV]},
    "videos": {"videos": ["clip.mp4"]},
    "attachments": {"attachments": [{"data": BASE64}]},
    "image_path": {"image_path": "shape.png"},
    "no path opened": {"state": [{"role": "user", "images": ["shape.png"]}]},
    "type image": {
        "state": [{"type": "image", "source": {"type": "url", "url": "https://a.test"}}]
    },
    "at most 256": {"assets": {"a" * 257: ASSET}},
    "questions.q.task": {
        "questions": {"q": {"type": "choice", "task": ["どれ"], "criteria": ["a"]}}
    },
    "audio/wav": {"state": {"call": WAV}},
    "input_audio": {"state": {"content": [{"type": "input_audio", "input_audio": {}}]}},
    "no link is fetched": {"state": {"content": [{"type": "image", "url": "https://a.test/b"}]}},
    "questions.q.instruction": {
        "questions": {"q": {"type": "choice", "instruction": "A?", "criteria": ["a"]}}
    },
    "questions.q.question": {
        "questions": {"q": {"type": "score", "question": "A?", "criteria": [1, 2]}}
    },
    "questions.q.ask": {
        "questions": {"q": {"type": "choice", "ask": "Which one?", "criteria": ["a"]}}
    },
    "questions.q.options": {"questions": {"q": {**Q, "options": {"true": "late"}}}},
    "questions.q.instructions": {"questions": {"q": {**Q, "instructions": [PART]}}},
    "a level is null": {"questions": {"q": {"type": "score", "criteria": ["low", None]}}},
}


@pytest.mark.parametrize("cause", REFUSED)
def test_what_cannot_be_seen_is_refused_by_name(run, tmp_path, server, cause):
    document = {"state": "a", "questions": {"q": Q}, **REFUSED[cause]}
    assert cause in run("ask", write_lines(tmp_path / "r.json", [document])).err
    [problem] = server.client.post("/v1/systemone", json=document).json()["detail"]
    assert cause in f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}"


def test_a_clients_own_fields_are_allowed_everywhere():
    own = {**Q, "id": "q-1", "description": "For our dashboard", "metadata": {"weight": 2}}
    assert read_request({"state": "a", "questions": {"q": own}, "user": 7}) == read_request(
        {"state": "a", "questions": {"q": Q}}
    )


def test_the_legend_holds_levels_as_they_were_sent(server, exact):
    asked = {"q": {"type": "score", "criteria": [{"what": "low"}, ["high"], 3]}}
    for reply in (server.ask("a", asked), exact.system_one("a", asked)):
        assert reply["answers"]["q"]["legend"] == {"0": {"what": "low"}, "1": ["high"], "2": "3"}


@pytest.mark.parametrize(("kind", "white"), [("f4", 1), ("f4", 255), ("i4", 65_535)])
def test_wide_pictures_are_scaled(kind, white):
    tiff = encoded(Image.fromarray((np.array([[0, 0.5, 1]]) * white).astype(kind)), "TIFF")
    assert list(next(load_pictures([tiff])).rgb[::3]) == pytest.approx([0, 127, 255], abs=1)


@pytest.mark.parametrize(
    "values", [np.int32([[0, 2**31 - 1]]), np.float32([[-1, 1]]), np.float32([[0, np.nan]])]
)
def test_pictures_of_no_known_range_are_refused(values):
    with pytest.raises(InvalidRequest, match="scale it to 8 or 16 bits"):
        next(load_pictures([encoded(Image.fromarray(values), "TIFF")]))


def test_a_choice_among_assets_keeps_the_clients_labels():
    asked = {"q": {"criteria": ["Qw7RtY2u", "Zx9KpL3m", "neither"]}}
    document = {
        "state": "Order 10023456",
        "assets": dict.fromkeys(["Zx9KpL3m", "Qw7RtY2u", "10023"], ASSET),
    }
    request = read_request(document, questions=asked)
    assert request.state == "Order 10023456"
    shown = {"Qw7RtY2u": "[picture 2]", "Zx9KpL3m": "[picture 3]", "neither": None}
    assert request.questions["q"].criteria == shown


def test_objects_in_a_state_read_as_their_json():
    class Order(BaseModel):
        placed: date
        photo: str

    @dataclass
    class Line:
        price: object
        order: Order

    order = Order(placed=date(2026, 1, 2), photo=as_base64(encoded(noise((64, 64)))))
    scalars = [
        np.int64(7),
        np.bool_(True),
        np.datetime64("2026-01-02T03:04"),
        Line(pandas.NaT, {*"cab"}),
    ]
    request = parse_request({np.int8(1): Line(np.float32(0.1), order), "more": scalars}, {"q": Q})
    assert len(request.images) == 1 and json.loads(request.state) == {
        "1": {"price": 0.1, "order": {"placed": "2026-01-02", "photo": "[picture 1]"}},
        "more": [7, True, "2026-01-02T03:04", {"price": None, "order": ["a", "b", "c"]}],
    }
    looped = Line(None, order)
    looped.price = looped
    for wrong in (
        np.zeros((9, 9)),
        {date(2020, 1, 1): 1, "2020-01-01": 2},
        Line,
        Line(noise((9, 9)), order),
        Line(b"\x89PNG", order),
        looped,
    ):
        with pytest.raises(InvalidRequest, match="state: not text or JSON"):
            parse_request([wrong], {"q": Q})


@pytest.mark.parametrize("before", [99_950, 99_995, 250_000])
def test_a_picture_is_found_anywhere_in_a_long_text(before):
    state = " " * before + f"See data:image/png;base64,{as_base64(encoded(noise((9, 9))))} here."
    assert parse_request(state, {"q": Q}).state.strip() == "See [picture 1] here."
