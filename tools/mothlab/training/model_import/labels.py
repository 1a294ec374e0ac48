"""Reads the label list of an outside classifier, in the order of its outputs."""

from pathlib import Path
from typing import Any

import msgspec

from mothtrap.errors import InputError

_FORMATS = 'a list of names, {"name": index}, {"index": "name"}, or lepinet\'s names.json or taxonomy.json'


def read_labels(path: Path) -> list[str]:
    """Return the label of each output, from a JSON file or from text with one label on each line."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        is_json = path.suffix.lower() == ".json"
        labels = _parse_document(path, msgspec.json.decode(text)) if is_json else text.splitlines()
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (msgspec.DecodeError, msgspec.ValidationError) as error:
        raise InputError(f"{path} is not a label list ({error}). Expected {_FORMATS}.") from error
    labels = [label.strip() for label in labels if label.strip()]
    if len(labels) < 2:
        raise InputError(f"{path} lists {len(labels)} labels, but a classifier has at least 2.")
    return labels


def _parse_document(path: Path, document: Any) -> list[str]:
    match document:
        case {"names": {"species": list(names)}}:
            return [name or f"unnamed {index}" for index, name in enumerate(msgspec.convert(names, list[str]))]
        case {"vocabs": {"species": list()}}:
            names_path = path.with_name("names.json")
            if not names_path.exists():
                raise InputError(f"{path} holds GBIF keys only. Put lepinet's names.json beside it.")
            return read_labels(names_path)
        case dict() if all(isinstance(index, int) for index in document.values()):
            indexed_names = [(index, name) for name, index in document.items()]
        case dict():
            indexed_names = list(msgspec.convert(document, dict[int, str], str_keys=True).items())
        case _:
            return msgspec.convert(document, list[str])
    indexed_names.sort()
    if [index for index, _ in indexed_names] != list(range(len(indexed_names))):
        raise InputError(f"{path} must use each index from 0 to {len(indexed_names) - 1} exactly once.")
    return [name for _, name in indexed_names]
