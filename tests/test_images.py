import io
import json

import numpy as np
import pytest
from PIL import Image

from d1gguf import D1, InvalidRequest
from d1gguf.request.document import parse_request
from d1gguf.request.pictures import load_pictures
from scripts.demo.data import COLOURS

from .helpers import CHECKPOINT, Q, encoded, noise


def load(source):
    return next(load_pictures([source]))


def positions(model, size):
    job = model.prepare(parse_request(None, {"q": Q}, [Image.new("RGB", size)]))
    bare = model.prepare(parse_request(None, {"q": Q}))
    return job.pictures[0].size, sum(token < 0 for token in job.trunk), job.size - bare.size


def test_layouts_match_the_recorded_counts(demo, shared):
    for row in json.loads((shared / "image-layout.json").read_text())["sizes"]:
        expected = row["reference"]["image_tokens"], row["reference"]["positions"]
        assert positions(demo, row["size"]) == (tuple(row["capped"]), *expected)


@pytest.mark.parametrize(
    "size", [(700, 700), (960, 900), (1920, 1080), (3000, 2000), (1, 1), (2000, 10), (30, 4000)]
)
def test_layouts_match_transformers(demo, size):
    from transformers import Lfm2VlProcessor

    capped, _, count = positions(demo, size)
    ids = Lfm2VlProcessor.from_pretrained(CHECKPOINT)([[Image.new("RGB", capped)]], ["<image>"])
    assert count == len(ids["input_ids"][0])
    assert demo.system_one(None, {"q": Q}, [Image.new("RGB", size)])["answers"]


def test_paths_bytes_and_pil_images_agree(tmp_path):
    image = noise((40, 30))
    image.save(path := tmp_path / "a.png")
    assert load(image) == load(path) == load(str(path)) == load(path.read_bytes())


def test_exif_rotation_is_applied():
    exif = Image.Exif()
    exif[0x0112] = 6
    lying = noise((64, 32))
    upright = Image.frombytes("RGB", (64, 32), load(encoded(lying, "JPEG")).rgb).rotate(
        -90, expand=1
    )
    assert load(encoded(lying, "JPEG", exif=exif)) == load(upright)


def test_transparency_is_white_and_sixteen_bits_are_scaled():
    assert load(Image.new("RGBA", (1, 1))).rgb == b"\xff\xff\xff"
    assert load(encoded(Image.new("P", (1, 1)), transparency=0)).rgb == b"\xff\xff\xff"
    assert load(encoded(Image.new("I;16", (1, 1), 0x8080))).rgb == b"\x80\x80\x80"
    assert load(b"P5 1 1 65535 \x80\x80").rgb == b"\x80\x80\x80"


@pytest.mark.parametrize(
    "content",
    [
        encoded(noise((300, 300)))[:900],
        b"only text",
        b"",
        encoded(Image.new("1", (12_000, 12_000))),
    ],
    ids=["cut off", "text", "empty", "huge"],
)
def test_a_bad_picture_is_named_and_the_next_request_works(demo, tmp_path, content):
    (path := tmp_path / "bad.png").write_bytes(content)
    with pytest.raises(InvalidRequest, match=r"bad\.png cannot be read"):
        demo.system_one("x", {"q": Q}, [path])
    assert demo.system_one("x", {"q": Q}, [noise((64, 64))])["answers"]


def test_pictures_need_a_projector(f32):
    with D1.load(f32.model) as model, pytest.raises(InvalidRequest, match="--mmproj"):
        model.system_one("x", {"q": Q}, [noise((64, 64))])


@pytest.mark.parametrize("colour", COLOURS)
@pytest.mark.emulated
def test_the_demo_sees_pictures(demo, colour):
    image = Image.new("RGB", (256, 256), "white")
    image.paste(COLOURS[colour], (60, 60, 200, 200))
    asked = {"q": {"instructions": "What colour is the shape?", "criteria": list(COLOURS)}}
    assert demo.system_one(None, asked, image)["answers"]["q"]["choice"] == colour


def test_arrays_and_file_objects_agree_with_their_image():
    def held(source):
        return load(parse_request(None, {"q": Q}, source).images[0])

    image, written = noise((40, 30)), io.BytesIO()
    image.save(written, "PNG")
    rgb = np.asarray(image)
    bgr = rgb[..., ::-1].copy()
    for source in (
        written,
        rgb,
        rgb / 255,
        rgb.astype(int),
        rgb.astype(np.uint16),
        rgb * np.uint16(257),
        bgr[..., ::-1],
    ):
        assert held(source) == load(image)
    overshot = rgb / 255
    overshot[0, 0] = 1.1, -0.1, 1.0000001
    assert held(overshot).rgb == b"\xff\x00\xff" + load(image).rgb[3:]
    assert held(rgb[..., :1]) == load(image.getchannel(0))
    for wrong, cause in [
        (rgb.transpose(2, 0, 1), r"shape \(3, 30, 40\)"),
        (rgb / 128 - 1, "run from"),
        (rgb / 100, "run from"),
        (io.StringIO("x"), "binary mode"),
    ]:
        with pytest.raises(InvalidRequest, match=cause):
            held(wrong)


def test_max_pixels_trades_detail_for_tokens(demo):
    with D1.load("demo", max_pixels=256 * 256) as model:
        size, rows, _ = positions(model, (1280, 720))
        assert positions(model, (200, 100)) == positions(demo, (200, 100))
    assert size == (341, 192) and rows < 80 and positions(demo, (1280, 720))[1] > 700
    with pytest.raises(InvalidRequest, match="from 4,096"):
        D1.load("demo", max_pixels=256)
