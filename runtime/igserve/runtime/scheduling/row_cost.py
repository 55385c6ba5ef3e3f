"""What a row costs by its length. Attention is quadratic in it, which shows only beyond the usual window."""

import math
from typing import NamedTuple

from igserve.runtime.errors import UnsupportedError

USUAL_LENGTH = 512
_BREAK_EVEN = 4  # attention takes as long as the rest of a layer at about this many tokens for each hidden feature


class RowCost(NamedTuple):
    hidden_size: float = math.inf
    longest: float = math.inf  # that fits in memory
    purpose: str = "this"

    def tokens(self, length: float) -> int:
        """The length of usual rows that take as long."""
        growth = max(0, length - USUAL_LENGTH) / (_BREAK_EVEN * self.hidden_size + USUAL_LENGTH)
        return math.ceil(length * (1 + growth))

    def check(self, length: int) -> None:
        if length > self.longest:
            raise UnsupportedError(
                f"the input has {length:,} tokens, and the server has the memory for {self.purpose} "
                f"on {self.longest:,}: shorten it, or raise the server's --pass-gigabytes"
            )
