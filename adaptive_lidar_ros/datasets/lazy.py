"""A sequence that reads each item on access, so that a data set of any size can stay on disk."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

Item = TypeVar("Item")


@dataclass(frozen=True)
class LazySequence(Sequence[Item]):
    """Item `index` is `read_item(keys[index])`. Nothing is cached."""

    read_item: Callable[[Any], Item]
    keys: Sequence[Any]

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, index: Any) -> Any:
        return self.read_item(self.keys[index])
