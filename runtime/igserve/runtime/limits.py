"""Sizes past which a request is refused."""

from igserve.runtime.errors import InvalidInputError

REQUEST_BYTES = 64 * 2**20
PAGE_BYTES = 16 * 2**20
TEXT_CHARACTERS = 1_000_000
XPATH_CHARACTERS = 128_000_000  # over all nodes read; this grows as nodes x depth
STEPS = 2048
INPUTS_PER_CALL = 10_000
VECTOR_BYTES = 2**30  # for one input


def check(what: str, amount: int, limit: int) -> None:
    if amount > limit:
        raise InvalidInputError(f"too many {what}: {amount:,}, and the limit is {limit:,}")
