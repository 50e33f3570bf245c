"""Works out what a torch operator would return, without computing it."""

from typing import Any, NamedTuple

import torch

from . import storage

PASSES_ON = (RuntimeError, IndexError)  # What torch says of the caller's arguments.
_MOST_REMEMBERED = 50_000


class _Layout(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype


class _Argument(NamedTuple):
    """An output that is one of the operator's own arguments, perhaps resized."""

    position: int
    shape: tuple[int, ...]


# Many of torch's shape rules are slow Python, and every layer asks the same questions.
_answers: dict[Any, Any] = {}


def infer(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any], index: int) -> Any:
    """Raises what torch raises for arguments that do not fit, and NotImplementedError if values decide."""
    return _build(_answer(op, args, kwargs), (*args, *kwargs.values()), index)


def of_result(op: Any, *args: Any) -> tuple[int, ...]:
    shape: tuple[int, ...] = _answer(op, args, {}).shape
    return shape


def _answer(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    values = (*args, *kwargs.values())
    key = (op, _describe(values), tuple(kwargs))
    if key not in _answers:
        if len(_answers) > _MOST_REMEMBERED:
            _answers.clear()
        metas = [_to_meta(value) for value in values]
        result = op(*metas[: len(args)], **dict(zip(kwargs, metas[len(args) :], strict=True)))
        _answers[key] = _summarise(result, metas)
    return _answers[key]


def _describe(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.shape, value.stride(), value.dtype
    if isinstance(value, (list, tuple)):
        return tuple(map(_describe, value))
    return type(value), value  # 1, 1.0 and True are equal, but promote differently.


def _to_meta(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return torch.empty_strided(value.shape, value.stride(), dtype=value.dtype, device="meta")
    if isinstance(value, (list, tuple)):
        return [_to_meta(item) for item in value]
    if isinstance(value, torch.device):
        return torch.device("meta")
    return None if isinstance(value, torch._C.Generator) else value


def _summarise(result: Any, arguments: list[Any]) -> Any:
    if isinstance(result, torch.Tensor):
        for position, argument in enumerate(arguments):
            if argument is result:
                return _Argument(position, tuple(result.shape))
        return _Layout(tuple(result.shape), result.stride(), result.dtype)
    if isinstance(result, (list, tuple)):
        return [_summarise(item, arguments) for item in result]
    return result


def _build(answer: Any, arguments: tuple[Any, ...], index: int) -> Any:
    if isinstance(answer, _Layout):
        return storage.mark(storage.allocate(*answer, index), storage.Contents.MADE_UP)
    if isinstance(answer, _Argument):
        tensor = arguments[answer.position]
        if tensor.shape != answer.shape:
            tensor.resize_(answer.shape)
        return storage.mark(tensor, storage.Contents.MADE_UP)
    if isinstance(answer, list):
        return tuple(_build(item, arguments, index) for item in answer)
    return answer
