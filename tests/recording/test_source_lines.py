"""What is quoted of a line of source. No part of a long literal or of a comment may be."""

import os
import random
import sys
import tokenize
import warnings

import pytest

from stanch._recording.source_lines import read_line


def quoted(tmp_path, source):
    """What is quoted of each line."""
    data = source if isinstance(source, bytes) else source.encode()
    path = tmp_path / f"{len(os.listdir(tmp_path))}.py"
    path.write_bytes(data)
    return [read_line(str(path), number + 1) for number in range(len(data.splitlines()))]


@pytest.mark.parametrize(
    ("line", "shown"),
    [
        ('state["messages"].append(reply)  # why', 'state["messages"].append(reply)'),
        ('client = Client(key="sk-live-0123456789abcdef")', 'client = Client(key="…")'),
        ('send(rb"sk-live-0123456789abcdef", "short")', 'send(rb"…", "short")'),
        ('tag = "#1"', 'tag = "#1"'),
        ("ask(f'You are a careful agent. {task} now')", "ask(f'…{task}…')"),
        ("ask(t'You are a careful agent. {task} now')", "ask(t'…{task}…')"),
        ("ask(f'You are {a}, who is {b!r} and {c = }.')", "ask(f'…{a}…{b!r}…{c = }…')"),
        ("ask('You are ' 'a careful ' + 'agent')", "ask('…' '…' + '…')"),
        ("""ask(f"{say('You are a careful agent')}")""", """ask(f"{say('…')}")"""),
        ("ask(f'{day:You are a careful {kind} agent}')", "ask(f'{day:…{kind}…}')"),
        ("ask(f'{{You are a careful agent}}{x}')", "ask(f'…{x}')"),
        (r"ask(f'\N{DIGIT ONE} is the rule \\N{x}')", "ask(f'…{x}')"),
        ("""log(f"{row['id']:>{width}} {n:=5}")""", """log(f"{row['id']:>{width}} {n:=5}")"""),
        ("x = " + "a + " * 60 + "a", ("x = " + "a + " * 60)[:159] + "…"),
    ],
)
def test_long_literals_and_comments_are_left_out(tmp_path, line, shown):
    assert quoted(tmp_path, f"if 1:\n    {line}\n") == ["if 1:", shown]


@pytest.mark.parametrize(
    ("source", "shown"),
    [
        (
            'keep("""You are a bot. {}\nBe kind.\nok""".format(x))',
            ['keep("""…', None, '…""".format(x))'],
        ),
        ('f"""é\nYou are a careful {kind}\né""" + é', ['f"""…', "…{kind}", '…""" + é']),
        ("x = 'You are a careful \\\nagent'; y = 1", ["x = '…", "…'; y = 1"]),
        (
            'ask("You are "  # one\n\n  "a careful "\n  "bot")\nask("hi")',
            ['ask("…"', None, '"…"', '"…")', 'ask("hi")'],
        ),
        ('"just short"\n"also short"', ['"just short"', '"also short"']),
    ],
)
def test_a_literal_is_judged_whole_on_each_of_its_lines(tmp_path, source, shown):
    assert quoted(tmp_path, source) == shown


@pytest.mark.parametrize(
    "source",
    [
        'x = 1\ny = """You are\nthe agent',
        "x = 1\ny = 'You are\nz = 2",
        "x = 1\ny = f'{agent'\nz = 2",
        "x = 1\nYou are {{ name }}\nBe = kind",
    ],
)
def test_nothing_is_quoted_from_where_the_file_stops_being_python(tmp_path, source):
    assert quoted(tmp_path, source) == ["x = 1", None, None]


def test_quotes_that_only_a_newer_python_can_nest_do_not_expose_a_literal(tmp_path):
    shown = quoted(tmp_path, 'ask(f"{rules["sk_live_0123456789abcdef"]}")')

    assert shown == ['ask(f"{rules["…"]}")' if sys.version_info >= (3, 12) else None]


@pytest.mark.parametrize(
    "data",
    [
        "\ufeff# one\nx = 'é'".encode(),
        "# one\r\nx = 'é'\r\n".encode(),
        "# one\rx = 'é'\r".encode(),
        "# one \f two \u2028 three\n\fx = 'é'\n".encode(),
        "# coding: latin-1\nx = 'é'\n".encode("latin-1"),
    ],
)
def test_lines_are_numbered_and_decoded_as_python_does(tmp_path, data):
    assert quoted(tmp_path, data) == [None, "x = 'é'"]


@pytest.mark.parametrize(
    "data", [b"\xff\xfe\nx", b"\0\nx", b"# coding: no\nx", b"# coding: hex\nx"]
)
def test_a_file_that_is_not_text_is_not_quoted(tmp_path, data):
    assert quoted(tmp_path, data) == [None, None]


def test_missing_source_is_none(tmp_path):
    os.mkfifo(tmp_path / "pipe.py")
    (tmp_path / "one.py").write_text("x = 1\n")

    for name, number in [("gone.py", 1), ("pipe.py", 1), ("\0", 1), ("one.py", 0), ("one.py", 9)]:
        assert read_line(f"{tmp_path}/{name}", number) is None


def test_a_file_that_has_changed_is_read_again(tmp_path):
    for line in ("x = 1", "x = 22"):
        (tmp_path / "agent.py").write_text(line)
        assert read_line(str(tmp_path / "agent.py"), 1) == line


@pytest.mark.parametrize("huge", ["#" * 2**21, "[" + "1," * 400_000 + "]"], ids=["file", "line"])
def test_the_work_is_bounded(tmp_path, huge):
    assert quoted(tmp_path, f"x = 1\n{huge}\ny = 2\n") == ["x = 1", None, None]


def test_every_line_of_code_in_a_real_module_is_quoted():
    with tokenize.open(tokenize.__file__) as file:
        lines = [each.strip() for each in file]
    returns = [
        at for at, each in enumerate(lines) if each.startswith("return ") and "'" not in each
    ]
    plain = [at for at in returns if not set('"#') & set(lines[at])]

    assert len(plain) > 10
    assert [read_line(tokenize.__file__, at + 1) for at in plain] == [lines[at] for at in plain]


def random_literal(chance, quotes, length):
    """A literal with at least `length` characters of text, in which each word has a Z."""
    quote = chance.choice(quotes)
    prefixes = ["", "r", "f", "F", "rf", *(["t"] if sys.version_info >= (3, 14) else [])]
    prefix = chance.choice(prefixes)
    # Python 3.12 lets a field hold anything, and before it only other quotes.
    is_free = sys.version_info >= (3, 12)
    inner = quotes if is_free else [each for each in quotes if each[0] != quote[0]]
    words = ["Z", "Z ", "#Z", "éZ", "Z:", "{{Z}}", "(Z"]
    if is_free or len(quotes) == 4:
        words += ["Z\\\n", "\\\\Z", f"\\{quote[0]}Z", "\\N{DIGIT ZERO}" * ("r" not in prefix) + "Z"]
        words += ["Z\n", "\nZ", f"{quote[0]}Z"] * (len(quote) == 3)
    body = ""
    while length > 0:
        word = chance.choice(words)
        body, length = body + word, length - len(word)
        if prefix not in ("", "r") and chance.random() < 0.3:
            fields = ["{x}", "{x!r}", "{x:Z}", "{x:Z{y}Z}", "{x[1:2]}", "{ {1: x}[1] }", "{x != y}"]
            if inner and chance.random() < 0.5:
                fields = ["{g( " + random_literal(chance, inner, 2) + " )}"]
            elif is_free and len(quote) == 3:
                fields.append("{x  # Z\n}")
            body += chance.choice(fields)
    return prefix + quote + body + quote


@pytest.mark.parametrize("seed", range(4))
def test_no_part_of_a_random_long_literal_is_quoted_and_the_code_around_it_is(tmp_path, seed):
    chance = random.Random(seed)
    for _ in range(100):
        count = chance.randint(1, 6)
        pieces = [
            random_literal(chance, ["'", '"', "'''", '"""'], 17 // count + 1) for _ in range(count)
        ]
        joint = chance.choice([" ", "\n    ", " \\\n", "  # Z'\n", " + "])
        source = f"before(é, {joint.join(pieces)}, after)  # Z\nlast('short')\n"
        try:
            with warnings.catch_warnings(action="ignore"):
                compile(source, "agent.py", "exec")
        except SyntaxError:  # Python 3.14 does not join a t-string to other literals.
            assert sys.version_info >= (3, 14), source
            continue

        shown = quoted(tmp_path, source.replace("\n", chance.choice(["\n", "\r\n"])))

        assert "Z" not in str(shown), source
        assert shown[0].startswith("before(é, "), source
        assert shown[-2].endswith(", after)") or len(shown[-2]) == 160, source
        assert shown[-1] == "last('short')", source
