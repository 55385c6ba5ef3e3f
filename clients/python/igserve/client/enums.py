"""The contract's enums by short names: BASELINE_MASK is "mask"."""

from typing import Any

from igserve.client.errors import invalid


def names(enum: Any) -> dict[int, str]:
    """Takes a generated enum, such as `pb.Baseline`. Its unspecified value has no name."""
    return {number: name.partition("_")[2].lower() for name, number in enum.items() if number}


def number_of(enum: Any, name: str) -> int:
    numbers = {short: number for number, short in names(enum).items()}
    if name not in numbers:
        raise invalid(f"unknown {enum.DESCRIPTOR.name.lower()} {name!r}; use {', '.join(numbers)}")
    return numbers[name]
