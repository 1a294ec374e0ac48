"""Format TOML and validation errors as messages that name the key and the fix."""

import re
import unicodedata
from difflib import get_close_matches
from tomllib import TOMLDecodeError

from msgspec import ValidationError, inspect

_TYPE_DESCRIPTIONS = {
    "`float | null`": "a number",
    "`int | null`": "a whole number",
    "`str | null`": "text in quotes",
    "`object | null`": "a table",
    "`float`": "a number",
    "`int`": "a whole number",
    "`str`": "text in quotes",
    "`bool`": "true or false",
    "`object`": "a table",
    "`array`": "a list in [brackets]",
    "Object missing required field": "Add the key",
}


def format_syntax_error(error: TOMLDecodeError, text: str) -> str:
    """Describe a syntax error in `text` without quoting the line, which may contain a password."""
    position = re.search(r"line (\d+), column (\d+)", str(error))
    character = text.split("\n")[int(position[1]) - 1][int(position[2]) - 1 :][:1] if position else ""
    if re.search("overwrite|twice", str(error)):
        fix = "That key or table is there twice: keep one."
    elif re.search("Unescaped|hex value", str(error)):
        fix = "Write a path with / in place of \\."
    elif not character.isascii():
        fix = f'There is a {unicodedata.name(character, "strange character")}. Use plain spaces and "straight quotes".'
    else:
        fix = 'A line is key = value. Text and times go in "straight quotes", and decimals take a point.'
    return f"{error}. {fix}"


def format_validation_error(error: ValidationError, root: type) -> str:
    """Describe `error`, which was raised while converting to the struct type `root`."""
    message, _, location = str(error).partition(" - at `$.")
    key = location.rstrip("`")
    known_keys = dict(list_keys(inspect.type_info(root)))
    if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", message):
        return _format_unknown_key(unknown[1], key, list(known_keys))
    if isinstance(choice := known_keys.get(key), inspect.LiteralType):
        message = "choose from " + ", ".join(f'"{value}"' for value in choice.values)
    for term, description in _TYPE_DESCRIPTIONS.items():
        message = message.replace(term, description)
    return f"{key}: " * bool(key) + message.removesuffix(".") + "."


def _format_unknown_key(name: str, section: str, known_keys: list[str]) -> str:
    siblings = [key.rpartition(".")[2] for key in known_keys if key.rpartition(".")[0] == section]
    other_sections = [key.rpartition(".")[0] for key in known_keys if key.endswith(f".{name}")]
    if other_sections:
        fix = "It belongs under " + " or ".join(f"[{other}]" for other in other_sections) + "."
    elif similar := get_close_matches(name.lower(), siblings, n=1):
        fix = f"Did you mean {similar[0]}?"
    else:
        fix = f"The keys here are {', '.join(siblings)}."
    return f"unknown key {f'{section}.' if section else ''}{name}. {fix}"


def list_keys(type_info: inspect.Type, prefix: str = "") -> list[tuple[str, inspect.Type]]:
    """Return every dotted key below `type_info`, with the type of its value."""
    type_info = _unwrap_optional(type_info)
    keys = []
    for field in type_info.fields if isinstance(type_info, inspect.StructType) else ():
        key = prefix + field.encode_name
        keys += [(key, _unwrap_optional(field.type)), *list_keys(field.type, f"{key}.")]
    return keys


def _unwrap_optional(type_info: inspect.Type) -> inspect.Type:
    return type_info.types[0] if isinstance(type_info, inspect.UnionType) else type_info
