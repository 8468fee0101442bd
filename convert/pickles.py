"""Reads a pickle as plain data, in time and memory that are proportional to its length.

Python's own reader cannot: it runs what the pickle names, and a few bytes make it allocate
gigabytes, hash for ever or overflow the stack. Here a class or function is only its dotted name,
a dict's keys become strings, a set becomes a sequence, and nothing else is hashed.
"""

from __future__ import annotations

import pickletools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import IO, Any

_LITERALS = ("int", "int_or_bool", "float", "str", "bytes", "bytearray", "bytes_or_str")
_MAX_NAME = 128


@dataclass(repr=False, eq=False)
class Call:
    """Stands in for an object: what would have made it, and what it would have been given."""

    name: str
    arguments: Any
    state: Any = None
    items: dict[str, Any] = field(default_factory=dict)  # of a subclass of dict


def load(stream: IO[bytes], persistent_load: Callable[[Any], Any]) -> Any:
    """Reads the stream's next pickle. Damage raises one of Python's own errors."""
    stack: list[Any] = []
    below_marks: list[list[Any]] = []
    memo: dict[str, Any] = {}
    for opcode, argument, _ in pickletools.genops(stream):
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
            case "GLOBAL" | "EXT1" | "EXT2" | "EXT4", _:
                stack.append(str(argument).replace(" ", "."))
            case "STACK_GLOBAL", [str(module), str(name)]:
                stack.append(f"{module[:_MAX_NAME]}.{name[:_MAX_NAME]}")
            case "BINPERSID", [identity]:
                stack.append(persistent_load(identity))
            case _ if argument is not None and opcode.stack_after[0].name in _LITERALS:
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
        case "EMPTY_LIST" | "EMPTY_SET" | "LIST", _:
            return taken
        case "EMPTY_DICT" | "DICT", _:
            return _keyed(zip(taken[::2], taken[1::2], strict=True))
        case "APPEND" | "APPENDS" | "ADDITEMS", [list(target), *items]:
            target.extend(items)
            return target
        case "APPEND" | "APPENDS" | "ADDITEMS", [Call() as call, *_]:
            return call
        case "SETITEM" | "SETITEMS", [dict(mapping) | Call(items=mapping) as target, *items]:
            mapping.update(_built("DICT", items))
            return target
        case "REDUCE", ["collections.OrderedDict", []]:
            return {}
        case "REDUCE", ["collections.OrderedDict", [list(pairs)]]:  # from Python 2
            mapping = _keyed(pairs)
            pairs.clear()  # so that no list is copied twice
            return mapping
        case "REDUCE", ["copy_reg._reconstructor", [str(name), _, items]]:  # protocol 1's NEWOBJ
            return Call(name[:_MAX_NAME], (), items=items if isinstance(items, dict) else {})
        case "REDUCE" | "NEWOBJ" | "NEWOBJ_EX" | "OBJ", [maker, *given]:
            name = maker.name if isinstance(maker, Call) else maker
            if isinstance(name, str):
                return Call(name[:_MAX_NAME], given[0] if given and opcode != "OBJ" else ())
        case "BUILD", [Call() as call, state]:
            call.state = state
            return call
        case "BUILD", [dict(mapping), _]:  # a state dict's version numbers
            return mapping
    raise ValueError(f"its pickle has a misplaced {opcode}")


def _keyed(pairs: Iterable[Any]) -> dict[str, Any]:
    return {str(key): value for key, value in pairs if isinstance(key, str | int | float)}
