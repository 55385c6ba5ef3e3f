"""DeBERTa-v2 and v3 multiply each token by their whole table of relative positions, and then pick the few distances
that a short input has. Handed just those rows, their own code gives the same result."""

from functools import partial
from typing import Any

from torch import nn


def narrow_position_tables(classifier: nn.Module) -> None:
    for module in classifier.modules():
        if type(module).__name__ == "DisentangledSelfAttention" and hasattr(module, "pos_ebd_size"):
            module.register_forward_pre_hook(partial(_narrow, module.pos_ebd_size), with_kwargs=True)


def _narrow(middle: Any, attention: Any, arguments: tuple[Any, ...], named: dict[str, Any]) -> Any:
    """The table's `middle` row is that of distance 0. Past half of its buckets, distances are no longer rows."""
    length = arguments[0].shape[1]
    exact_distances = attention.position_buckets // 2 if attention.position_buckets > 0 else middle
    attention.pos_ebd_size = reach = length if length <= exact_distances else middle
    return arguments, named | {"rel_embeddings": named["rel_embeddings"][middle - reach : middle + reach]}
