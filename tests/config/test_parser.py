import codecs
import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from rollwright.config.document import ConfigError, parse_document, read_document


@pytest.fixture(params=["libyaml", "pure Python"])
def either_parser(request, monkeypatch):
    if request.param == "pure Python":
        monkeypatch.delattr(yaml, "CSafeLoader", raising=False)


def refusal(text):
    with pytest.raises(ConfigError) as raised:
        parse_document(text, "f.yaml")
    return str(raised.value)


TEXT = [
    "no",
    "yes",
    "on",
    "off",
    "y",
    "1:30",
    "2024-01-02",
    "10.0.0.1:80",
    "1,000",
    "1__0",
    "nan",
    "e5",
    "1.2.3",
]
VALUES = {
    "1e-3": 0.001,
    "1E+3": 1000.0,
    "100_000": 100_000,
    "1_000.5": 1000.5,
    "-.5": -0.5,
    "5.": 5.0,
    "010": 10,
}
VALUES |= {"+3": 3, "0x1F": 31, "True": True, "false": False, "~": None, "": None, "'1'": "1", "!!str 1": "1"}
VALUES |= {"!!float 1e5": 100_000.0, "!!float 3": 3.0}


@pytest.mark.parametrize(("written", "value"), [*VALUES.items(), *zip(TEXT, TEXT, strict=True)])
def test_a_scalar_means_what_it_looks_like(either_parser, written, value):
    read = parse_document(f"a: {written}", "f").data["a"]
    assert (read, type(read)) == (value, type(value))


def test_keys_stay_as_written():
    assert list(parse_document("1.10: a\nnull: b\non: c", "f").data) == ["1.10", "null", "on"]


def test_anchors_and_merges_work_and_own_keys_win(either_parser):
    text = "a: &a {x: 1, y: 1}\nb: &b {y: 2, z: 2}\nc: {x: 3, <<: [*a, *b]}\nd: *a"
    data = parse_document(text, "f").data
    assert data["c"] == {"x": 3, "y": 1, "z": 2}
    assert data["d"] == data["a"] and data["d"] is not data["a"]


def test_an_anchor_may_be_defined_again_as_in_a_pasted_block(either_parser):
    data = parse_document("a: &n 1\nb: *n\nc: &n 2\nd: *n", "f").data
    assert data == {"a": 1, "b": 1, "c": 2, "d": 2}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a:\n  b: 1\n  'b': 2", "f.yaml:3: a.b: duplicate key; it is also on line 2"),
        ("a:\n\tb: 1", "indent with spaces, not tabs"),
        ("a: 1\nb: fold: it", "f.yaml:2: not valid YAML"),
        ("a: [1,\nb: 2\nc: 3", "starts on line 1"),
        ("a: 1\nb: \x1b[2J", "f.yaml:2: YAML does not allow the character '\\x1b'"),
        ("a: !!python/object/apply:os.getcwd []", "f.yaml:1: a: the YAML tag !!python/object"),
        ("a: !!float [1]", "the YAML tag !!float"),
        ("a: !!float true", "expected a number after !!float, such as 1e5, got 'true'"),
        ("a: &base 1\nb: *bse", "did you mean 'base'?"),
        ("a: &a [*a]", "needs an anchor that ends before it"),
        ("a: {<<: 1}", "expected a mapping"),
        ("[a]: 1", "expected a key"),
        ("a: 1\n---\nb: 2", "f.yaml:2: a second YAML document"),
        ("# nothing", "got an empty file"),
        ("- a", "got a list"),
        ("a: {n: 1,000}", "a.000: has no value"),
        ("a: {n:1}", "a.n:1: has no value"),
        ("```yaml\na: 1\n```", "remove the Markdown fence"),
        ("a:\xa01\nb: 2", "line 1 has a no-break space"),
        ('path: "C:\\Users"', "in single quotes"),
        ('a: "\\UFFFFFFFF"', "f.yaml"),
        ('a: "\\U00110000"', "f.yaml"),
    ],
)
def test_a_wrong_file_is_refused_with_its_line_and_cause(either_parser, text, message):
    assert message in refusal(text)


def test_an_empty_document_after_the_last_dashes_is_no_second_one(either_parser):
    assert parse_document("---\na: 1\n---\n", "f").data == {"a": 1}


def test_depth_is_limited_also_through_aliases():
    assert parse_document("a: " + "[" * 32 + "]" * 32, "f").data
    assert "limit of 32" in refusal("a: " + "[" * 100_000)
    assert "limit of 32" in refusal(
        "a0: &a0 []\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(40))
    )


def test_aliases_are_limited_in_number_and_in_what_they_expand_to():
    assert "limit of 1,000 aliases" in refusal("a: &a 1\nb: [" + "*a, " * 1001 + "]")
    levels = "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))
    assert "limit of 100,000 values" in refusal("a0: &a0 x\n" + levels)
    assert "limit of 1 MiB" in refusal(f"a: &a [{'x' * 10_000}]\nb: [{'*a, ' * 200}]")
    assert "limit of 1 MiB" in refusal(f"a: &a {{? {'x' * 10_000} : 1}}\nb: [{'*a, ' * 200}]")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_any_line_ending_and_byte_order_mark_reads_the_same(tmp_path, encoding, newline):
    text = "task: |\n  plié\nn: 2\n"
    (tmp_path / "f").write_bytes(text.replace("\n", newline).encode(encoding))
    document = read_document(tmp_path / "f")
    assert (document.data, document.text) == ({"task": "plié\n", "n": 2}, text)
    assert str(document.error(["n"], "odd")).endswith("f:3: n: odd")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a: 1\nb: plié".encode("cp1252"), r"f:2: not UTF-8 text \(byte 0xe9\); save the file as UTF-8"),
        (codecs.BOM_UTF16_LE + b"a", "not UTF-16"),
        (b"#" * (2**20 + 1), "larger than the limit of 1 MiB"),
    ],
    ids=["cp1252", "cut UTF-16", "too large"],
)
def test_unreadable_content_is_refused(tmp_path, content, message):
    (tmp_path / "f").write_bytes(content)
    with pytest.raises(ConfigError, match=message):
        read_document(tmp_path / "f")


@pytest.mark.parametrize(("name", "cause"), [("absent", "No such file"), (".", "Is a directory")])
def test_a_path_that_is_no_file_is_refused(tmp_path, name, cause):
    with pytest.raises(ConfigError, match=cause):
        read_document(tmp_path / name)


words = st.text(st.characters(codec="utf-8", max_codepoint=0xFFFF), max_size=8)
scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | words
trees = st.recursive(scalars, lambda inner: st.lists(inner) | st.dictionaries(words, inner), max_leaves=8)


@given(trees)
def test_json_reads_as_itself(value):
    assert parse_document(json.dumps({"a": value}, indent=1), "f").data == {"a": value}


@given(
    st.lists(
        st.sampled_from([*"[]{}:,-?#|>!%'\"\\\n\t a1", "a: ", "&a ", "*a", "<<: ", "---\n"]), max_size=20
    )
)
def test_any_text_gives_values_or_a_located_error(pieces):
    try:
        assert isinstance(parse_document("".join(pieces), "f").data, dict)
    except ConfigError as error:
        assert str(error).startswith("f:")
