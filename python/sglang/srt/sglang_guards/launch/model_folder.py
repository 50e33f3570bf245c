"""Chooses the model and its draft, cuts them, and points the command at our copies."""

import importlib.metadata
import importlib.util
import json
import math
import os
import re
import sys
from pathlib import Path

from ..common import versions
from ..common.errors import BadInput, CouldNotTell
from ..sim.fetch import libraries
from .model import config as configs
from .model import depth, fewer_experts, made_up_draft, processor, stages, tokenizer
from .model.draft import Reader
from .model.model import Model, NotHere
from .options import Options
from .server import fitting, swaps
from .server.layout import Layout
from .server.serve_args import ServeArgs

_DRAFT_PATH = "--speculative-draft-model-path"
_DRAFT_FORMAT = "--speculative-draft-load-format"
# How transformers says that it has no config class for a model type, and that a folder lacks a file.
_NO_CLASS = re.compile(r"has model type `(.*?)`")
_NO_FILE = re.compile(r"/(model|draft) does not appear to have a file named (\S+?)\.?(\s|$)")
_LOADS_TOKENIZER = re.compile(r"hf_transformers/(tokenizer|processor)\.py|srt/multimodal/")


def choose(options: Options, args: ServeArgs, root: Path) -> Model:
    has_v41 = (root / "sglang/srt/configs/deepseek_v41.py").exists()
    if options.preset and options.sources and "--model-path" not in args.added:
        args.drop("--model-path", "--tokenizer-path", "--revision", why="--preset stands in for the model")
    if location := args.get("--model-path"):
        if options.preset:
            raise BadInput("give either --preset or a model path, not both")
        try:
            model = Model.at(location, args.get("--revision"))
        except NotHere as error:
            hint = "; add `-- --model-path FOLDER`, with its config.json" * bool(options.sources)
            raise BadInput(f"{error}{hint}") from error
    else:
        model = Model.preset(options.preset or ("v4.1-flash" if has_v41 else "v4-flash"))
    if model.config["model_type"] == "deepseek_v41" and not has_v41:
        raise BadInput(f"{versions.describe(root)} has no DeepSeek-V4.1; the first release with it is 0.5.21")
    return model


def choose_draft(model: Model, args: ServeArgs) -> Model | None:
    """`model` itself if the command gives one path for both."""
    if alias := args.options.pop(_DRAFT_PATH.removesuffix("-path"), None):
        args.options[_DRAFT_PATH] = alias
    if not (location := args.get(_DRAFT_PATH)):
        return None
    if _is_at(model, location):
        return model
    try:
        return Model.at(location, args.get("--speculative-draft-model-revision"), configs.read_partial)
    except (NotHere, CouldNotTell) as error:
        # Beside a model with its weights, this is the very machine on which the command would fail.
        if not model.has_weights and (config := made_up_draft.config(model.config, _algorithm(args))):
            args.notes.append(f"A draft model of the usual build was made up, as {error}.")
            return Model(location, config, is_made_up=True)
        raise type(error)(f"{_DRAFT_PATH}: {error}") from error
    except BadInput as error:
        raise BadInput(f"{_DRAFT_PATH}: {error}") from error


def _algorithm(args: ServeArgs) -> str:
    return (args.get("--speculative-algorithm") or "").upper()


def features(model: Model, draft: Model | None, args: ServeArgs) -> list[str]:
    """Those of the model and its draft that have to be seen to run. Ask before they are placed."""
    has_towers = "--language-model-only" not in args.options and not args.is_decode_server
    verifies = bool(_algorithm(args)) and args.get("--disaggregation-mode") != "prefill"
    is_on = {
        swaps.IMAGES: has_towers and processor.sees(model.config),
        swaps.AUDIO: has_towers and processor.hears(model.config),
        "verify steps": verifies,
        "draft trees": verifies and args.get("--speculative-eagle-topk") not in (None, "1"),
        "the command's own draft model": draft and draft.is_made_up,
    }
    return [name for name, holds in is_on.items() if holds]


def _is_at(model: Model, location: str) -> bool:
    path = Path(os.path.expanduser(location))
    folder = path.parent if path.name == "config.json" else path
    return location == model.name or (os.path.exists(folder) and folder.resolve() == model.source)


def cut(
    model: Model,
    draft: Model | None,
    args: ServeArgs,
    environment: dict[str, str],
    layout: Layout,
    all_layers: bool,
    random_weights: bool,
    beside: Layout | None = None,
) -> list[str]:
    """Says what is left. It can be split as `layout`, and as the peer `beside` it."""
    ranks, total = (
        math.lcm(layout.tp, (beside or layout).tp),
        configs.layer_count(configs.text_part(model.config)),
    )
    left = []
    separate = None if draft is model else draft
    algorithm = _algorithm(args)
    has_own_stages = stages.SETTING in environment
    if not (all_layers or has_own_stages or _overrides_layers(args)):
        reader = Reader(separate.config, algorithm) if separate else None
        words, layers = depth.cut(
            model.config, model.quantization, reader, [layout.pp, (beside or layout).pp]
        )
        left += [words] if words else []
        environment |= stages.settings(total, layers, layout.pp)
        # Only this kind of draft is a whole model.
        whole = separate and algorithm == "STANDALONE" and not configs.problem(separate.config)
        if separate and whole and (kept := depth.cut(separate.config, separate.quantization).words):
            left.append(f"in the draft {kept}")
    if random_weights:
        fitting.without_weights(args, "the model has no weights here, so they are random", routine=False)
        left += fewer_experts.cut(model.config, ranks)
        if separate:
            fewer_experts.cut(separate.config, ranks)
    return left


def _overrides_layers(args: ServeArgs) -> bool:
    """SGLang applies the overrides to the config that it is given, so they would not fit a cut one."""
    overrides = args.get("--json-model-override-args") or ""
    return re.search("layer|ratios|pattern|dense|text_config|_freq|_interval|_offset", overrides) is not None


def place(
    model: Model, draft: Model | None, args: ServeArgs, root: Path, folder: Path, simulated: bool
) -> bool:
    """Returns whether SGLang's own chat encoding has to give way to a plain template."""
    if (location := args.get("--tokenizer-path")) and _is_at(model, location):
        del args.options["--tokenizer-path"]
    settings = _stand_in_for_processor(model, args, _transformers(root, simulated))
    _write(model, args, "--model-path", folder / "model")
    if settings is not None:
        (folder / "model" / processor.FILES[0]).write_text(json.dumps(settings))
    if draft is model:
        args.options[_DRAFT_PATH] = args.options["--model-path"]
    elif draft:
        _write(draft, args, _DRAFT_PATH, folder / "draft")
        if not draft.has_weights and args.get("--load-format") != "dummy":
            why = "the draft model has no weights here, so they are random"
            args.set(_DRAFT_FORMAT, "dummy", why=why, routine=False)
    has_tokenizer = _has_tokenizer(model, args)
    if not has_tokenizer:
        args.note_routine("The model has no tokenizer, so one was made up.")
    uses_recipe = (root / "sglang/srt/parser/deepseek_recipe_renderer.py").exists()
    lacks_recipe = uses_recipe and not importlib.util.find_spec("deepseek_recipe")
    if has_tokenizer and not (lacks_recipe and model.config["model_type"].startswith("deepseek_v4")):
        return False
    template = folder / "chat.jinja"
    template.write_text(tokenizer.chat_template(model.config, folder / "model"), "utf-8")
    args.drop(*args.matching("^--(chat-template|(tool-call|reasoning)-parser)$"), why="chat is not exercised")
    args.set("--chat-template", template)
    return True


def _transformers(root: Path, simulated: bool) -> importlib.metadata.Distribution:
    """The one that the server will import."""
    fetched = libraries.transformers(libraries.pins_or_nearest(root)) if simulated else []
    return next(
        iter(importlib.metadata.distributions(name="transformers", path=[*map(str, fetched), *sys.path]))
    )


def _stand_in_for_processor(
    model: Model, args: ServeArgs, transformers: importlib.metadata.Distribution
) -> configs.Config | None:
    """Returns the settings of a default processor if one will do, and else leaves the towers out."""
    # SGLang takes the processor from where it takes the tokenizer.
    if not processor.is_needed(model.config) or "--tokenizer-path" in args.options:
        return None
    convention, kind = processor.convention(model.config), model.config["model_type"]
    is_known = os.path.isdir(str(transformers.locate_file(f"transformers/models/{kind}")))
    sibling = convention.sibling if convention and not is_known else None
    if sibling:
        args.notes.append(
            f"Transformers {transformers.version} has no processor for {kind}: on it, SGLang answers the"
            " published model's requests without their images."
        )
    if model.has_processor:
        return None
    if convention and not model.has(*processor.FILES):
        whose = f"{sibling}'s processor stood in" if sibling else "its processor had default settings"
        args.note_routine(f"The model has no {processor.FILES[0]}, so {whose}.")
        return processor.default_settings(model.config, sibling)
    model.config["language_model_only"] = True
    args.notes.append("Only text was checked: the towers need the model's own processor files.")
    return None


def _write(model: Model, args: ServeArgs, flag: str, folder: Path) -> None:
    # Without that flag the code is never looked for, and SGLang may rightly ask for the flag.
    if "--trust-remote-code" in args.options:
        model.forget_absent_code()
        model.spell_out_rope()
    if file := model.missing_code.get("AutoConfig"):
        args.note_routine(f"{model.name} has no {file}, so SGLang's or transformers' class read its config.")
    model.write(folder)
    args.options[flag] = [str(folder)]


def _has_tokenizer(model: Model, args: ServeArgs) -> bool:
    return model.has_tokenizer or "--tokenizer-path" in args.options


def engram_tokens(model: Model, args: ServeArgs) -> tuple[int, int] | None:
    """What Engram would learn from the model's tokenizer, if it needs one and there is none."""
    text = configs.text_part(model.config)
    if _has_tokenizer(model, args) or not text.get("engram_layer_ids"):
        return None
    return text["vocab_size"], text.get("engram_compressed_vocab_size") or text["vocab_size"]


def raise_if_incomplete(
    model: Model, draft: Model | None, args: ServeArgs, error: str, stack: list[str]
) -> None:
    """A server that did not start for want of one of the model's files has refused nothing."""
    if unknown := _NO_CLASS.search(error):
        for each in filter(None, (model, draft)):
            if each.config.get("model_type") == unknown[1] and (file := each.missing_code.get("AutoConfig")):
                raise BadInput(
                    f"{each.name} lacks {file}, and neither SGLang nor transformers has a class"
                    f" for the model type {unknown[1]}"
                )
    if absent := _NO_FILE.search(error):
        raise BadInput(f"{draft.name if draft and absent[1] == 'draft' else model.name} lacks {absent[2]}")
    if not _has_tokenizer(model, args) and any(map(_LOADS_TOKENIZER.search, stack)):
        raise CouldNotTell(
            f"what the check made up for {model.name} will not do, so add the model's own tokenizer and"
            f" processor files: {error}"
        )
