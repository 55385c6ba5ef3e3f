"""One call, as transports and the service share it."""

import math
import time
from dataclasses import dataclass, field

from igserve.runtime.status import OK, Status


@dataclass
class Outcome:
    """What logs, metrics and trailers say of a call. Only the status's message may quote the request."""

    status: Status = OK
    model: str = ""
    stage_seconds: dict[str, float] = field(default_factory=dict)  # parse, queue and compute
    item_errors: dict[str, int] = field(default_factory=dict)  # inputs that failed alone, by the name of their code
    evaluations: int = 0
    unconverged: int = 0  # explanations


@dataclass
class Call:
    rpc: str
    id: str
    deadline: float = math.inf  # on the monotonic clock
    outcome: Outcome = field(default_factory=Outcome)

    @property
    def seconds_left(self) -> float:
        return self.deadline - time.monotonic()
