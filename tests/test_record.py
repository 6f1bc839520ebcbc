import pytest
from hypothesis import given
from hypothesis import strategies as st

from d1gguf import InvalidRequest
from d1gguf.files.record import Record

texts = st.lists(st.sampled_from(['"key": "', '", "check": "', "\n", "é", "\ud800", "}"])).map(
    "".join
)
values = st.lists(
    st.fixed_dictionaries({"text": texts, "inner": st.just({"key": "a", "check": "b"})}),
    min_size=1,
    max_size=6,
)


@given(values, st.data())
def test_damage_loses_lines_but_never_changes_one(tmp_path, written, data):
    (path := tmp_path / "record").unlink(missing_ok=True)
    with Record(path) as record:
        for key, value in enumerate(written):
            record.add(str(key), value)
    whole = b"".join(data.draw(st.permutations(path.read_bytes().splitlines(True))))
    start = data.draw(st.integers(0, len(whole) - 1))
    stop = start + data.draw(st.integers(0, 9))
    path.write_bytes(
        whole[:start] + data.draw(st.sampled_from([b"", b"\0" * 9, b"7"])) + whole[stop:]
    )
    with Record(path) as record:
        lost = [key for key in range(len(written)) if str(key) not in record]
        assert len(lost) <= 2
        for key in lost:
            record.add(str(key), written[key])
    with Record(path) as record:
        assert [record.get(str(key)) for key in range(len(written))] == written


def test_a_record_has_one_user_at_a_time(tmp_path):
    with Record(tmp_path / "a"), pytest.raises(InvalidRequest, match="another run"):
        Record(tmp_path / "a").__enter__()
    assert list(tmp_path.iterdir()) == []
