"""The manual's examples run and print what it states, and its links resolve."""

import doctest
import io
import re
import shlex
import sys
from pathlib import Path
from types import ModuleType

import pytest
from support.sources import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCE = re.compile(
    r'^```(?P<language>\w*)(?: title="(?P<title>[^"]+)")?\n(?P<body>.*?)^```$', re.M | re.S
)
RELATIVE_LINK = re.compile(r"\]\((?!\w+:)([^)#\s]*)(?:#([^)\s]*))?\)")
EXPECTED_OUTPUT = re.compile(r"# prints: (.*)")

parametrize_pages = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def assert_output_matches(line, output):
    """Compare `output` with the `# prints:` comment of `line`, in which `...` is a wildcard."""
    if expected := EXPECTED_OUTPUT.search(line):
        flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
        assert doctest.OutputChecker().check_output(expected[1], output, flags), (line, output)


def run_python_block(page, source, line_offset, namespace):
    lines = ("\n" * line_offset + source).split("\n")
    unchecked = {number for number, line in enumerate(lines, 1) if EXPECTED_OUTPUT.search(line)}

    def print_and_check(*values, **options):
        print(*values, **options | {"file": (output := io.StringIO())})
        frame = sys._getframe(1)
        line_number = list(frame.f_code.co_positions())[frame.f_lasti // 2][1]
        if line_number in unchecked:
            unchecked.remove(line_number)
            assert_output_matches(lines[line_number - 1], output.getvalue())

    # The leading blank lines give a traceback the page's own line numbers.
    namespace["print"] = print_and_check
    exec(compile("\n".join(lines), str(page), "exec"), namespace)
    assert not unchecked, f"{page.name} prints nothing at lines {unchecked}"


def run_shell_block(source, run_command):
    for line in source.replace("\\\n", " ").splitlines():
        if words := shlex.split(line, comments=True):
            result = run_command(*words[words.index("omo") + 1 :])
            assert result.status == 0, (line, result.err)
            assert_output_matches(line, result.out)


def run_examples(page, namespace, run_command):
    text = page.read_text("utf-8")
    for block in FENCE.finditer(text):
        if block["title"]:
            Path(block["title"]).parent.mkdir(parents=True, exist_ok=True)
            Path(block["title"]).write_text(block["body"], "utf-8")
        elif block["language"] == "python":
            line_offset = text.count("\n", 0, block.start("body"))
            run_python_block(page, block["body"], line_offset, namespace)
        elif block["language"] == "sh":
            run_shell_block(block["body"], run_command)


def read_prose(page):
    return FENCE.sub("", page.read_text("utf-8"))


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)$", read_prose(page), re.M)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def find_broken_links(page):
    for name, anchor in RELATIVE_LINK.findall(re.sub(r"`[^`\n]*`", "", read_prose(page))):
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in list_anchors(target)):
            yield f"{name}#{anchor}".rstrip("#")


@parametrize_pages
def test_examples_run(page, run_cli, monkeypatch):
    # A dataclass looks its module up by name.
    monkeypatch.setitem(sys.modules, "example", module := ModuleType("example"))
    run_examples(page, vars(module), run_cli)


@parametrize_pages
def test_commands_are_fenced(page):
    """An indented command would escape `test_examples_run`."""
    assert re.findall(r"^    (?:uv run )?omo .*", read_prose(page), re.M) == []


@parametrize_pages
def test_links_resolve(page):
    assert list(find_broken_links(page)) == []


@pytest.mark.parametrize(
    "block",
    [
        "python\nprint(1 + 1)  # prints: 3",
        "python\nif False:\n    print(3)  # prints: 3",
        "sh\nomo run no-such-scenario",
        "sh\nomo solve pigou  # prints: ...no such text...",
    ],
)
def test_wrong_example_fails(block, run_cli, tmp_path):
    (page := tmp_path / "page.md").write_text(f"```{block}\n```\n")
    with pytest.raises(AssertionError):
        run_examples(page, {}, run_cli)


def test_failing_example_reports_page_and_line(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("```python\nzero = 0\n```\n```py\nnot run\n```\n```python\n1 / zero\n```\n")
    with pytest.raises(ZeroDivisionError) as failure:
        run_examples(page, {}, None)
    last_frame = failure.traceback[-1]
    assert (last_frame.path, last_frame.lineno + 1) == (page, 8)


def test_missing_page_or_heading_is_detected(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# A `title`\n[a](#a-title) [b](page.md#gone) [c](gone.md) [d](https://a.b)\n")
    assert list(find_broken_links(page)) == ["page.md#gone", "gone.md"]
