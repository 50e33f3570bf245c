from typing import Any


def group_at(address: int) -> Any: ...
