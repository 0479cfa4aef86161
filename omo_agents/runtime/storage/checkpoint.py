"""Stores a tree of values as JSON and raw arrays in one .npz file, with no pickle."""

import json
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import IO, Any

import numpy as np

from omo_agents.games.base import Game
from omo_agents.games.mixture import Mixture
from omo_agents.learners.base import State
from omo_agents.runtime.storage import format_1
from omo_agents.runtime.storage.stored_names import RECORDS, STATE_FIELDS

_RECORD_TAGS = {record_class: tag for tag, (record_class, _) in RECORDS.items()}
_STORED_STATE_NAMES = {attribute: name for name, attribute in STATE_FIELDS.items()}
_CUSTOM_PREFIX = "custom."
_NUMERIC_KINDS = "biufc"


class NotStorableError(Exception):
    """The tree holds a value that only a pickle could store."""


def write_tree(
    file: IO[bytes], tree: Any, games: Sequence[Game], identity: Mapping[str, Any]
) -> None:
    """Write `tree` to `file`, with the `identity` of its run.

    Members of `games` are stored by index, so `read_tree` needs the same games.
    """
    encoder = _Encoder(games)
    metadata = _encode_json({"tree": encoder.encode_value(tree), "shared": encoder.shared})
    data = np.concatenate(encoder.chunks)
    header = _encode_json({"identity": identity, "checksum": _compute_crc(metadata, data)})
    np.savez(file, header=header, metadata=metadata, data=data)


def read_identity(path: Path) -> dict[str, Any] | None:
    """Return the identity that `write_tree` stored, or None for a format 1 checkpoint."""
    with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
        return None if "outline" in archive else dict(_decode_json(archive["header"])["identity"])


def read_tree(path: Path, games: Sequence[Game]) -> Any:
    """Return the tree that `write_tree` stored with the same `games`."""
    with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
        data, is_format_1 = archive["data"], "outline" in archive
        encoded = archive["outline" if is_format_1 else "metadata"]
        checksum = None if is_format_1 else _decode_json(archive["header"])["checksum"]
    if not is_format_1 and checksum != _compute_crc(encoded, data):
        raise ValueError("its checksum does not match")
    metadata, decoder = (
        _decode_json(encoded),
        (_Format1Decoder if is_format_1 else _Decoder)(games, data),
    )
    for entry in metadata["shared"]:
        decoder.shared.append(decoder.decode_value(entry))
    return decoder.decode_value(metadata["tree"])


def _encode_json(value: Any) -> np.ndarray:
    return np.frombuffer(json.dumps(value).encode(), np.uint8)


def _decode_json(array: np.ndarray) -> Any:
    return json.loads(array.tobytes())


def _compute_crc(metadata: np.ndarray, data: np.ndarray) -> int:
    return zlib.crc32(data.data, zlib.crc32(metadata.data))


class _Encoder:
    """Encodes each value as a JSON scalar or a [tag, content] pair.

    An array or game that occurs several times is stored once, in `shared`.
    """

    def __init__(self, games: Sequence[Game]) -> None:
        self.chunks, self._byte_count = [np.empty(0, np.uint8)], 0
        self.shared: list[Any] = [["game_index", index] for index in range(len(games))]
        # Holding the objects prevents the reuse of their ids.
        self._shared_by_id: dict[int, tuple[int, object]] = {
            id(game): (index, game) for index, game in enumerate(games)
        }

    def encode_value(self, value: Any) -> Any:
        if value is None or type(value) in (bool, int, float, str):
            return value
        if isinstance(value, np.generic):
            return ["scalar", self._append_array(np.asarray(value))]
        if isinstance(value, np.ndarray | Game):
            return ["shared", self._get_shared_index(value)]
        if type(value) in (bytes, bytearray):
            tag = "bytes" if type(value) is bytes else "buffer"
            return [tag, self._append_array(np.frombuffer(bytes(value), np.uint8))]
        if type(value) in (list, tuple):
            return [type(value).__name__, [self.encode_value(entry) for entry in value]]
        if type(value) is dict:
            return ["dict", [list(map(self.encode_value, item)) for item in value.items()]]
        if type(value) is State:
            names = {_STORED_STATE_NAMES.get(a, _CUSTOM_PREFIX + a): a for a in vars(value)}
            return ["state", self._encode_fields(value, names)]
        if tag := _RECORD_TAGS.get(type(value), ""):
            names = RECORDS[tag][1]
            assert len(names) == len(fields(value)), f"RECORDS[{tag!r}] lacks a field"
            return [tag, self._encode_fields(value, names)]
        raise NotStorableError(f"a {type(value).__name__}")

    def _encode_fields(self, record: object, attributes: dict[str, str]) -> dict[str, Any]:
        return {name: self.encode_value(getattr(record, a)) for name, a in attributes.items()}

    def _get_shared_index(self, value: np.ndarray | Game) -> int:
        if id(value) not in self._shared_by_id:
            is_game = isinstance(value, Game)
            entry = self._encode_game(value) if is_game else ["array", self._append_array(value)]
            self._shared_by_id[id(value)] = (len(self.shared), value)
            self.shared.append(entry)
        return self._shared_by_id[id(value)][0]

    def _append_array(self, array: Any) -> list[Any]:
        if array.dtype.kind not in _NUMERIC_KINDS:
            raise NotStorableError(f"an array of {array.dtype}")
        self.chunks.append(array.ravel().view(np.uint8))
        start, self._byte_count = self._byte_count, self._byte_count + array.nbytes
        return [array.dtype.str, array.shape, start, self._byte_count]

    def _encode_game(self, game: Any) -> list[Any]:
        if isinstance(game, Mixture):
            arguments = [list(game.terms), list(game.terms.values()), game.additive_offset]
            return ["mixture", self.encode_value(arguments)]
        if (arrays := game.to_arrays()) is None:
            raise NotStorableError("a game that nature's function created")
        return ["derived_game", self.encode_value(arrays)]


class _Decoder:
    def __init__(self, games: Sequence[Game], data: np.ndarray) -> None:
        self._games, self._data = games, data
        self.shared: list[Any] = []

    def decode_value(self, encoded: Any) -> Any:
        if not isinstance(encoded, list):
            return encoded
        tag, content = encoded
        return self._decode_content(tag, content)

    def _decode_content(self, tag: str, content: Any) -> Any:
        match tag:
            case "game_index":
                return self._games[content]
            case "shared":
                return self.shared[content]
            case "array":
                return self._read_array(*content)
            case "scalar":
                return self._read_array(*content)[()]
            case "bytes":
                return self._read_array(*content).tobytes()
            case "buffer":
                return bytearray(self._read_array(*content).tobytes())
            case "list" | "tuple":
                return (list if tag == "list" else tuple)(map(self.decode_value, content))
            case "dict":
                return {self.decode_value(key): self.decode_value(entry) for key, entry in content}
            case "mixture":
                return Mixture(*self.decode_value(content))
            case "derived_game":
                return self._build_object(tag, self.decode_value(content))
        return self._build_object(tag, {name: self.decode_value(v) for name, v in content.items()})

    def _build_object(self, tag: str, values: dict[str, Any]) -> Any:
        if tag == "derived_game":
            return self._games[0].from_arrays(values)
        if tag == "state":
            attributes = (STATE_FIELDS.get(n) or n.removeprefix(_CUSTOM_PREFIX) for n in values)
            return State(**dict(zip(attributes, values.values(), strict=True)))
        record_class, names = RECORDS[tag]
        return record_class(**{names[name]: value for name, value in values.items()})

    def _read_array(self, dtype: str, shape: list[int], start: int, end: int) -> np.ndarray:
        if np.dtype(dtype).kind not in _NUMERIC_KINDS:
            raise ValueError(f"dtype {dtype!r} is not numeric")
        return self._data[start:end].copy().view(dtype).reshape(shape)


class _Format1Decoder(_Decoder):
    def _decode_content(self, tag: str, content: Any) -> Any:
        return super()._decode_content(format_1.TAGS.get(tag, tag), content)

    def _build_object(self, tag: str, values: dict[str, Any]) -> Any:
        if tag == "state":
            return State(**values)
        return super()._build_object(tag, format_1.rename_keys(values, format_1.FIELDS[tag]))
