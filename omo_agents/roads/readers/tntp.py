"""The TNTP format of the Transportation Networks collection: metadata, links and nodes."""

import re
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from omo_agents._support.errors import InputError
from omo_agents.roads.readers import headers
from omo_agents.roads.readers.table import (
    TEXT,
    Cells,
    Column,
    InputTable,
    check_link_count,
    normalize_header,
)
from omo_agents.roads.readers.text_files import decode_text, read_bytes

NUMBER = r"[-+]?+(?:\d++\.?+\d*+|\.\d++)(?:[eE][-+]?+\d++)?+"
#: The column that `read_links` adds to a network with asymmetric junction costs.
GIVES_WAY = "gives way"

_LINK_COLUMNS = ("from", "to", "capacity", "length", "free_flow_time", "b", "power")
_FULL_WIDTH, _TOLL, _TYPE = 10, 8, 9
_DEFAULT_TAGS = {
    "toll_factor": "TOLL FACTOR",
    "distance_factor": "DISTANCE FACTOR",
    "demand_scale": "DEMAND MULTIPLIER",
}

_METADATA = re.compile(rb"(?:\s*+[<~][^\n]*+)*+")
_TAG = re.compile(r"^[ \t]*<([^>\n]+)>(.*)", re.MULTILINE)
_TITLE = re.compile(r"(?i)(init|from|tail|start|source|orig|a[_ ]?node|A\t).{0,200}?cap")


@dataclass(frozen=True)
class TntpFile:
    """A file's bytes, and its metadata, which is the text `preamble` before `body_offset`."""

    path: Path
    data: bytes
    body_offset: int
    preamble: str

    @classmethod
    def from_path(cls, path: Path) -> TntpFile:
        data = read_bytes(path)
        preamble = next(_METADATA.finditer(data))[0]
        return cls(path, data, len(preamble), decode_text(path, preamble))

    def list_tag_values(self, tag: str) -> list[str]:
        return [
            value.partition("~")[0].strip(" \t;")
            for name, value in _TAG.findall(self.preamble)
            if name.upper().split() == tag.split()
        ]

    def get_tag(self, tag: str) -> str:
        return ["", *self.list_tag_values(tag)][-1]

    def parse_number_tag(self, tag: str) -> float | None:
        if not (text := self.get_tag(tag)):
            return None
        if not re.fullmatch(NUMBER, text) or not 0 <= float(text) < np.inf:
            raise InputError(
                f"{self.path}: <{tag}> is {text!r:.40}; write a plain number of zero or more"
            )
        return float(text)

    def parse_default_tags(self) -> dict[str, float]:
        """Return the tags with which tap-b states cost factors and a demand multiplier."""
        values = {name: self.parse_number_tag(tag) for name, tag in _DEFAULT_TAGS.items()}
        return {name: value for name, value in values.items() if value is not None}

    def split_rows(self) -> dict[int, str]:
        """Return the body's non-empty lines without their comments, by line number."""
        body = decode_text(self.path, self.data)[len(self.preamble) :]
        rows = (line.partition("~")[0] for line in body.split("\n"))
        numbered = enumerate(rows, self.get_line_number(self.body_offset))
        return {number: row for number, row in numbered if row.strip(" \t;")}

    def get_line_number(self, offset: int) -> int:
        return self.data.count(b"\n", 0, offset) + 1

    def create_truncation_error(self, evidence: str, fix: str = "") -> InputError:
        return InputError(
            f"{self.path}, line {self.get_line_number(len(self.data.rstrip()))}: the file seems "
            f"truncated here, as {evidence}; get a complete copy{fix}"
        )

    def check_last_semicolon(self) -> None:
        """Without this, a file truncated inside its last number would give a smaller number."""
        last_line = self.data[self.data.rfind(b"\n") + 1 :]
        if re.fullmatch(rb"[^~]*[\d.]", last_line) and self.data.find(b";", self.body_offset) >= 0:
            evidence = "its last entry has no semicolon"
            raise self.create_truncation_error(evidence, ", or add the semicolon")


def read_links(file: TntpFile) -> InputTable:
    rows = file.split_rows()
    declared = file.parse_number_tag("NUMBER OF LINKS")
    if declared is not None and len(rows) < declared:
        evidence = f"it has {len(rows)} links and <NUMBER OF LINKS> is {declared:.0f}"
        raise file.create_truncation_error(evidence, ", or correct the tag")
    check_link_count(str(file.path), len(rows))
    titles = _find_column_titles(file)
    cells = _split_links(file, rows, {_FULL_WIDTH, *map(len, titles)})
    lines = list(rows)
    columns = zip(_LINK_COLUMNS, cells.T, strict=False)
    table = InputTable.from_columns(str(file.path), columns, lambda row: f"line {lines[row]}")
    table.tags = file.parse_default_tags()
    for index, end in enumerate(table.columns[:2]):
        is_integer = np.strings.isdecimal(end.cells) & (np.strings.str_len(end.cells) <= 15)
        end.reject_rows(~is_integer, "a TNTP node is a whole number of up to 15 digits")
        table.columns[index] = replace(end, cells=end.cells.astype(np.int64))
    if declared is None:
        table.add_note("it has no <NUMBER OF LINKS>, so it was not checked for missing links")
    elif len(rows) > declared:
        table.add_note(
            f"all {len(rows)} links are used, though <NUMBER OF LINKS> is {declared:.0f}"
        )
    _check_order(file, titles)
    _add_last_columns(table, cells, titles)
    if cells.shape[1] > _TYPE:
        table.add_column(GIVES_WAY, cells[:, _TYPE] == "0")
    return table


def is_asymmetric(table: InputTable) -> bool:
    """Return whether a table from `read_links` is one of the collection's asymmetric networks."""
    time, power = table.columns[4].parse_numbers(), table.columns[6].parse_numbers()
    if (time != 0.75).any() or (power != 1.5).any():
        return False
    gives_way = table.get_column(GIVES_WAY)
    return bool(gives_way and gives_way.cells.any()) or "asym" in Path(table.name).name.lower()


def _find_column_titles(file: TntpFile) -> list[list[str]]:
    """Return each line of the preamble that names the columns; the collection's files have two."""
    titles = []
    for line in file.preamble.split("\n"):
        text = re.sub(r"^\s*<[^>]*>", "", line).strip("~; \t")
        words = [word.strip() for word in text.split("\t" if "\t" in text else None)]
        if len(words) >= len(_LINK_COLUMNS) and _TITLE.match(text):
            titles.append([word for word in words if word])
    return titles


def _split_links(file: TntpFile, rows: dict[int, str], widths: set[int]) -> Cells:
    fields = [row.replace(";", " ").split() for row in rows.values()]
    for index, row in enumerate(rows.values()):
        if len(fields[index]) < _FULL_WIDTH:
            # Two tabs in a row are an empty field if that completes the row, else alignment.
            between_tabs = [cell.strip() for cell in row.strip("; \t").split("\t")]
            if "" in between_tabs and len(between_tabs) in widths:
                fields[index] = between_tabs
    width = Counter(map(len, fields)).most_common(1)[0][0]
    for line, row_fields in zip(rows, fields, strict=True):
        if len(row_fields) != width or width < len(_LINK_COLUMNS):
            raise InputError(
                f"{file.path}, line {line}: {len(row_fields)} fields where a link needs "
                f"{width if width >= len(_LINK_COLUMNS) else _FULL_WIDTH}, so the row is truncated "
                "or its columns would shift; give every field, and start a comment with ~"
            )
    if width < _FULL_WIDTH:
        file.check_last_semicolon()
    return np.array(fields, dtype=TEXT)


def _check_order(file: TntpFile, titles: list[list[str]]) -> None:
    """Columns are read by position, so a header in another order is an error."""
    roles = (headers.CAPACITY, headers.LENGTH, headers.TIME, headers.B, headers.POWER)
    standard = {
        normalize_header(name): index for index, names in enumerate(roles) for name in names
    }
    for title in titles[-1:]:
        known = [word for word in title if normalize_header(word) in standard]
        order = [standard[normalize_header(word)] for word in known]
        if order != sorted(order):
            raise InputError(
                f"{file.path}: the header has {', '.join(known)}, but TNTP's order is "
                f"{', '.join(_LINK_COLUMNS)}; reorder the columns, or save the table as CSV"
            )


def _add_last_columns(table: InputTable, cells: Cells, titles: list[list[str]]) -> None:
    """Columns 9 and 10 are toll and type, or in some files critical speed and lanes."""
    width = cells.shape[1]
    texts = ["\t".join(title).lower() for title in titles]
    other = [
        title
        for title, text in zip(titles, texts, strict=True)
        if (len(title) > _TOLL and "toll" not in text) or "critical" in text
    ]
    if width > _TOLL and other:
        table.add_note("the header does not call column 9 a toll, so no link has a toll")
    elif width > _TOLL:
        exact = (t for t in titles if len(t) == width)
        index = next(
            (i for t in exact for i, word in enumerate(t) if "toll" in word.lower()), _TOLL
        )
        table.add_column("toll", cells[:, index])
    if any(re.search(r"cap[^\t]*(per|/)[\s_]*(lane|ln)", text) for text in texts):
        if width <= _TYPE or not any("lane" in title[-1].lower() for title in titles):
            raise InputError(
                f"{table.name}: the header says that capacity is per lane, but the last column is "
                "not lanes; give each link's whole capacity and correct the header"
            )
        table.columns[2] = Column("capacity_per_lane", cells[:, 2], table.format_location)
        table.add_column("lanes", cells[:, -1])
        table.add_note("the header says that capacity is per lane, so it is multiplied by lanes")


def read_nodes(path: Path) -> InputTable:
    texts = TntpFile.from_path(path).split_rows()
    rows = {number: text.replace(";", " ").split() for number, text in texts.items()}
    if rows and not "".join(rows[first := min(rows)][:1]).isdecimal():
        del rows[first]
    lines = list(rows)
    cells = np.array([[*fields, "", "", ""][:3] for fields in rows.values()], TEXT).reshape(-1, 3)
    columns = zip(("node", "x", "y"), cells.T, strict=True)
    return InputTable.from_columns(str(path), columns, lambda row: f"line {lines[row]}")
