"""Reads a pickle as plain data, in time and memory that are proportional to its length.

Python's own reader cannot: a few bytes make it allocate gigabytes, hash for ever or overflow the
stack. Here a dict's keys become strings, a set becomes a sequence, and nothing else is hashed.
"""

from __future__ import annotations

import pickletools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

_LITERALS = (
    pickletools.pyint,
    pickletools.pyinteger_or_bool,
    pickletools.pyfloat,
    pickletools.pyunicode,
    pickletools.pybytes,
    pickletools.pybytes_or_str,
)
_MAX_ARGUMENTS = 16


@dataclass(repr=False, eq=False)
class Instance:
    """Stands in for an object of some class: it holds the attributes and does nothing."""

    state: Any = None


def load(
    data: bytes, find_class: Callable[[str, str], Any], persistent_load: Callable[[Any], Any]
) -> Any:
    """The arguments are as in pickle.Unpickler. Damage raises one of Python's own errors."""
    stack: list[Any] = []
    below_marks: list[list[Any]] = []
    memo: dict[str, Any] = {}
    for opcode, argument, _ in pickletools.genops(data):
        if opcode.name == "MARK":
            below_marks.append(stack)
            stack = []
            continue
        if opcode.name == "STOP":
            break
        if pickletools.markobject in opcode.stack_before:
            taken, stack = stack, below_marks.pop()
            below = opcode.stack_before.index(pickletools.markobject)
        else:
            taken, below = [], len(opcode.stack_before)
        taken[:0] = reversed([stack.pop() for _ in range(below)])

        match opcode.name, taken:
            case "PROTO" | "FRAME" | "POP" | "POP_MARK", _:
                pass
            case "PUT" | "BINPUT" | "LONG_BINPUT", _:
                memo[str(argument)] = stack[-1]
            case "MEMOIZE", [value]:
                memo[str(len(memo))] = value
                stack.append(value)
            case "GET" | "BINGET" | "LONG_BINGET", _:
                stack.append(memo[str(argument)])
            case "GLOBAL", _:
                module, _, name = str(argument).partition(" ")
                stack.append(find_class(module, name))
            case "STACK_GLOBAL", [str(module), str(name)]:
                stack.append(find_class(module, name))
            case "BINPERSID", [identity]:
                stack.append(persistent_load(identity))
            case _ if argument is not None and opcode.stack_after[0] in _LITERALS:
                stack.append(argument)
            case _:
                stack.append(_built(opcode.name, taken))
    return stack.pop()


def _built(opcode: str, taken: list[Any]) -> Any:
    match opcode, taken:
        case "NONE" | "NEWTRUE" | "NEWFALSE", _:
            return None if opcode == "NONE" else opcode == "NEWTRUE"
        case "EMPTY_TUPLE" | "TUPLE" | "TUPLE1" | "TUPLE2" | "TUPLE3" | "FROZENSET", _:
            return tuple(taken)
        case "EMPTY_LIST" | "EMPTY_SET", _:
            return []
        case "EMPTY_DICT", _:
            return {}
        case "APPEND" | "APPENDS" | "ADDITEMS", [list(target), *items]:
            target.extend(items)
            return target
        case "SETITEM" | "SETITEMS", [dict(mapping), *items]:
            pairs = zip(items[::2], items[1::2], strict=True)
            mapping.update((str(key), v) for key, v in pairs if isinstance(key, str | int | float))
            return mapping
        case "REDUCE" | "NEWOBJ", [function, tuple(given)] if len(given) <= _MAX_ARGUMENTS:
            return function(*given)
        case "BUILD", [Instance() as instance, state]:
            instance.state = state
            return instance
        case "BUILD", [dict(mapping), _]:  # a state dict's version numbers
            return mapping
    raise ValueError(f"its pickle has a misplaced {opcode}")
