import os

import pytest

from d1gguf import D1, InvalidRequest
from d1gguf.request.document import parse_request

from .helpers import QUESTIONS, Q, assert_same, noise, text


def reused(load, *request, **options):
    """In a model that was loaded anew, as another process would."""
    with load(**options) as model:
        job = model.prepare(parse_request(*request))
        [outcome] = model.submit([job]).result()
        return outcome.reused_tokens, model.reply(job, outcome)


def saved(folder):
    return list(folder.glob("*/*"))


@pytest.mark.parametrize("cache_bytes", [pytest.param(0, marks=pytest.mark.emulated), None])
def test_another_process_goes_on_from_a_saved_trunk(f32, alone, tmp_path, cache_bytes):
    options, picture = {"cache_dir": tmp_path, "cache_bytes": cache_bytes}, [noise((64, 64))]
    assert reused(f32.load, text(400), {"q": Q}, picture, **options)[0] == 0
    count, reply = reused(f32.load, text(400) + " More.", QUESTIONS, picture, **options)
    assert count > 400
    assert_same(reply, alone(text(400) + " More.", QUESTIONS, picture))
    assert reused(f32.load, text(400), {"q": Q}, [noise((64, 64), 1)], **options)[0] == 0
    assert reused(lambda **o: D1.load("demo", **o), text(400), {"q": Q}, picture, **options)[0] == 0


@pytest.mark.parametrize(
    "damage", [lambda d: b"", lambda d: d[:-9], lambda d: d[:99] + d[99:][::-1]]
)
def test_a_damaged_file_is_evaluated_again(f32, alone, tmp_path, damage):
    reused(f32.load, text(400), {"q": Q}, cache_dir=tmp_path)
    [path] = saved(tmp_path)
    path.write_bytes(damage(path.read_bytes()))
    count, reply = reused(f32.load, text(400), {"q": Q}, cache_dir=tmp_path)
    assert count == 0 and reused(f32.load, text(400), {"q": Q}, cache_dir=tmp_path)[0] > 400
    assert_same(reply, alone(text(400), {"q": Q}))


def test_the_least_recently_used_leave_the_budget(f32, tmp_path):
    (tmp_path / "mine.txt").write_text("not the cache's")
    reused(f32.load, text(400), {"q": Q}, cache_dir=tmp_path)
    budget = int(2.5 * saved(tmp_path)[0].stat().st_size)
    options = {"cache_dir": tmp_path, "cache_dir_bytes": budget}
    hits = [
        reused(f32.load, text(400, seed), {"q": Q}, **options)[0] > 0 for seed in (1, 0, 2, 0, 1)
    ]
    assert hits == [False, True, False, True, False]
    assert sum(path.stat().st_size for path in saved(tmp_path)) <= budget
    assert (tmp_path / "mine.txt").exists()


@pytest.mark.skipif(os.name == "nt", reason="uses POSIX permissions")
def test_the_cache_is_private(run, tmp_path):
    assert run("ask", "-m", "demo", "-s", text(400), "--noul", "A?", "--cache-dir", "c").code == 0
    [path] = saved(tmp_path / "c")
    assert (path.stat().st_mode | path.parent.stat().st_mode) & 0o077 == 0
    path.parent.chmod(0o777)
    with pytest.raises(InvalidRequest, match="yours alone"):
        D1.load("demo", cache_dir=tmp_path / "c")
