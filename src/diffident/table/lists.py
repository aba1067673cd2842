"""Cells that hold several values, as objects or spelled as text."""

import ast
import contextlib
import itertools
import json
import re
from collections.abc import Iterable, Mapping, Sized

import numpy as np

from diffident.table.cells import MISSING_WORDS, as_number, is_missing, is_number

SAMPLED_LISTS = 100
_QUOTED = r"""'(?:[^'\\\n]|\\.)*+'|"(?:[^"\\\n]|\\.)*+\""""
_ITEM = re.compile(rf"{_QUOTED}|[^\s,]+")
_NUMPY_SCALAR = re.compile(rf"np\.\w+\(({_QUOTED}|[^()]*)\)")
# One value in round or curly brackets, such as (12), is no list.
_BRACKETED = re.compile(r"\[.*\]|\((?:[^,]*+,.*)?\)|\{(?:[^,]*+,.*|'.*')?\}", re.DOTALL)
_NESTED = re.compile(rf"\[?\s*\{{\s*(?:{_QUOTED})\s*:.*[\]}}]|\[\s*\[[-\d\s.,e+\[\]]*\]", re.DOTALL)


def is_container(kind: type) -> bool:
    """Of a cell's type. Arrays, series and tensors count."""
    return issubclass(kind, Sized) and not issubclass(kind, str | bytes | bytearray | np.generic)


def is_gap(cell: object) -> bool:
    if isinstance(cell, str):
        return cell.strip().lower() in MISSING_WORDS
    return not is_container(type(cell)) and is_missing(cell)


def is_nested(cell: object) -> bool:
    """Whether it is a record or a list of lists or records, from which no kind of column is read."""
    if (items := as_list(cell)) is not None:
        return any(map(is_container, set(map(type, items))))
    return bool(_NESTED.fullmatch(cell.strip())) if isinstance(cell, str) else is_container(type(cell))


def as_list(cell: object) -> list[object] | None:
    """The values in a list, tuple, set or array, or in its spelling by JSON, Python or NumPy. None for other cells."""
    if isinstance(cell, str):
        return _spelled(text) if _BRACKETED.fullmatch(text := cell.strip()) else None
    if isinstance(cell, list | tuple | set | frozenset):
        return list(cell)
    if isinstance(cell, Mapping) or not is_container(type(cell)):
        return None
    return array.tolist() if (array := np.asarray(cell)).ndim else None


def _spelled(text: str) -> list[object] | None:
    with contextlib.suppress(ValueError, RecursionError):
        values = json.loads(text)
        return values if isinstance(values, list) else None if values else []
    try:
        return [_item(word) for word in _ITEM.findall(_NUMPY_SCALAR.sub(r"\1", text[1:-1]))]
    except ValueError, SyntaxError:
        return None


def _item(word: str) -> object:
    if word[0] in "'\"" and word[1:].endswith(word[0]):
        return ast.literal_eval(word) if "\\" in word else word[1:-1]
    return ... if word == "..." else as_number(word)  # NumPy prints a long array with its middle left out


def spell_lists(texts: Iterable[str]) -> bool:
    """Whether most of the first distinct texts are lists or records, as JSON or Python writes them."""
    sample = list(itertools.islice(itertools.filterfalse(is_gap, texts), SAMPLED_LISTS))
    bracketed = [text for text in sample if text.lstrip().startswith(("[", "{", "("))]
    return sum(as_list(text) is not None or is_nested(text) for text in bracketed) > len(sample) / 2


def hold_numbers(cells: Iterable[object]) -> bool:
    """Whether the first lists among them hold numbers, but for a stray item that is reported when they are read."""
    lists = itertools.islice(filter(None, map(as_list, cells)), SAMPLED_LISTS)
    items = [item for each in lists for item in each[:100] if item is not None]
    return sum(map(is_number, items)) > len(items) / 2
