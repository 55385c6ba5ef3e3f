"""What a request will cost, judged from its size before anything is parsed."""

import math
from collections.abc import Iterable, Sequence

from igserve.runtime.bundle.manifest import InputFormat
from igserve.runtime.inputs.reading import Reading
from igserve.runtime.scheduling.row_cost import RowCost
from igserve.v1 import explainer_pb2 as pb

PARSE_SECONDS_PER_BYTE = 4e-7
_MEMORY = 20  # inputs


class TokenForecast:
    """Learns from the inputs that have been read: a raw page may have a token in three bytes, or in three hundred."""

    def __init__(self, input_format: InputFormat, row_cost: RowCost) -> None:
        self._format, self._row_cost = input_format, row_cost
        self._tokens_per_byte = 0.05 if input_format.pages else 0.25

    def tokens(self, inputs: Iterable[pb.Input], options: pb.ReadOptions, hypotheses: Sequence[str] = ()) -> float:
        pages, length = self._format.pages, self._format.max_length
        windows = options.max_windows or self._format.max_windows or math.inf

        added = sum(map(len, hypotheses)) / (copies := len(hypotheses) or 1)

        def count_of(item: pb.Input) -> float:
            has_one_window = not pages and (options.truncate or hypotheses or item.HasField("pair"))
            return min(
                2 + (item.ByteSize() + added) * self._tokens_per_byte, length * (1 if has_one_window else windows)
            )

        counts = map(count_of, inputs)
        return copies * sum(self._row_cost.tokens(min(count, length)) * max(1, count / length) for count in counts)

    def learn(self, item: pb.Input, reading: Reading) -> None:
        self._tokens_per_byte += (reading.coverage.tokens_total / item.ByteSize() - self._tokens_per_byte) / _MEMORY
