"""Builds the model: from a config with random weights, from a factory, or from TorchScript."""

from __future__ import annotations

import importlib.util
import json
import sys
from pathlib import Path
from typing import Any

import torch

from . import diffusion, timm_models
from .job import Job, UsageError, need, too_old
from .twin import weights_on_meta

AUTO_CLASSES = {
    "causal-lm": "AutoModelForCausalLM",
    "masked-lm": "AutoModelForMaskedLM",
    "classification": "AutoModelForSequenceClassification",
    "token-classification": "AutoModelForTokenClassification",
    "question-answering": "AutoModelForQuestionAnswering",
    "seq2seq": "AutoModelForSeq2SeqLM",
    "image-classification": "AutoModelForImageClassification",
    "audio-classification": "AutoModelForAudioClassification",
    "speech-seq2seq": "AutoModelForSpeechSeq2Seq",
    "ctc": "AutoModelForCTC",
    "image-text-to-text": "AutoModelForImageTextToText",
    "base": "AutoModel",
}
# For a config that names no class. BERT has a causal head too, and BART all three.
LIKELY_TASKS = [
    "speech-seq2seq",
    "seq2seq",
    "masked-lm",
    "image-text-to-text",
    "causal-lm",
    "image-classification",
    "ctc",
    "base",
]
OTHER_LIBRARIES = {"timm_wrapper": timm_models.build, "diffusers": diffusion.build}
WEIGHT_TYPES = {"fp16": torch.float16, "bf16": torch.bfloat16, "int8": torch.bfloat16, "int4": torch.bfloat16}


def build(job: Job, factory: Any, device: torch.device | None) -> torch.nn.Module:
    """The model, which may still have to be moved. Without a device, a config's weights are left on meta."""
    fields = None if job.config is None else json.loads(job.config, object_hook=with_special_floats)
    if fields and fields["model_type"] in OTHER_LIBRARIES:
        return from_other_library(job, fields)
    if fields:
        return from_config(job, fields, device)
    if job.task != "auto" or job.precision in ("int8", "int4"):
        raise UsageError("a task and quantisation are chosen while a model is built; choose them in the factory")
    if job.is_script:
        model = torch.jit.load(existing(job.source or ""), map_location=device or "cpu")
    else:
        factory = from_file(job.source) if job.source else factory
        model = factory if isinstance(factory, torch.nn.Module) else factory()
    if not isinstance(model, torch.nn.Module):
        raise UsageError(f"the factory returned a {type(model).__name__}; return a torch.nn.Module")
    if job.attention and hasattr(model, "config") and "transformers" in sys.modules:
        if not hasattr(sys.modules["transformers"].PreTrainedModel, "set_attn_implementation"):
            raise too_old("transformers", "a way to change the attention of a model that is built")
        if hasattr(model, "set_attn_implementation"):
            model.set_attn_implementation(job.attention)
    return model.to(WEIGHT_TYPES[job.precision]) if job.precision in WEIGHT_TYPES else model


def with_special_floats(table: dict[str, Any]) -> Any:
    """transformers writes infinity as a table, since JSON has no word for it."""
    return float(table["__float__"]) if list(table) == ["__float__"] else table


def own_place(job: Job, model: torch.nn.Module, chosen: torch.device) -> torch.device | None:
    """The device of the inputs, if the model is to stay where its maker put it.

    It does if it is spread over GPUs, has parts on the host or a disk, or is on a GPU and no other was asked for.
    """
    places = [weight.device for weight in model.parameters()]
    gpus = [place for place in places if place.type == "cuda"]
    is_offloaded = any(getattr(getattr(layer, "_hf_hook", None), "offload", False) for layer in model.modules())
    if is_offloaded or len(set(gpus)) > 1 or (job.device == "auto" and gpus and gpus == places):
        return gpus[0] if gpus else chosen
    return None


def existing(file: str) -> Path:
    path = Path(file).expanduser().resolve()
    if not path.is_file():
        raise UsageError(f"there is no file `{file}`; check the path")
    return path


def from_file(source: str) -> Any:
    if source.endswith(".py"):
        raise UsageError(f"name the function that returns the model, as in `{source}:build_model`")
    file, _, name = source.rpartition(":")
    path = existing(file)
    sys.path.insert(0, str(path.parent))
    spec: Any = importlib.util.spec_from_file_location(f"_{path.stem}" if path.stem in sys.modules else path.stem, path)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    sys.argv = [file]
    spec.loader.exec_module(module)
    if not callable(getattr(module, name, None)):
        own = [name for name, value in vars(module).items() if getattr(value, "__module__", None) == spec.name]
        raise UsageError(f"{file} has no function `{name}`; it defines {', '.join(own) or 'none'}")
    return getattr(module, name)


def from_other_library(job: Job, fields: dict[str, Any]) -> torch.nn.Module:
    if job.task != "auto" or job.attention or job.precision in ("int8", "int4"):
        raise UsageError("a task, an attention and quantisation are for transformers' models; choose them in a factory")
    # Built on the host first, a large model would take room there that its run does not.
    with weights_on_meta():
        model = OTHER_LIBRARIES[fields["model_type"]](job, fields)
    return model.to(WEIGHT_TYPES[job.precision]) if job.precision in WEIGHT_TYPES else model


def from_config(job: Job, fields: dict[str, Any], device: torch.device | None) -> torch.nn.Module:
    transformers = need("transformers", "a model from a config")
    config = read_config(job, fields, transformers)
    options = {
        "torch_dtype" if is_version_4(transformers) else "dtype": WEIGHT_TYPES.get(job.precision, torch.float32),
        "attn_implementation": job.attention,
    }
    model_class = class_for(job, config, transformers)
    is_auto = hasattr(model_class, "_model_mapping")
    if is_auto:
        options["trust_remote_code"] = job.trust_remote_code
    if job.precision in ("int8", "int4") or fields.get("quantization_config"):
        options |= {"config": config, "device_map": {"": device or "cpu"}}
        return quantised(job, model_class, options, transformers)
    with torch.device(device) if device else weights_on_meta():
        model = (model_class.from_config if is_auto else model_class._from_config)(config, **options)
    head = model.get_output_embeddings()
    is_untied = fields.get("tie_word_embeddings") is False and "text_config" not in fields
    if is_untied and head and head.weight is model.get_input_embeddings().weight:
        # transformers ties T5's head whatever the config says, until a checkpoint brings one of its own.
        head.weight = torch.nn.Parameter(head.weight.detach().clone())
    return model


def read_config(job: Job, fields: dict[str, Any], transformers: Any) -> Any:
    if job.trust_remote_code and "auto_map" in fields:
        name, revision = job.repository()
        config = transformers.AutoConfig.from_pretrained(name, revision=revision, trust_remote_code=True)
    elif fields["model_type"] in transformers.CONFIG_MAPPING:
        config = transformers.AutoConfig.for_model(**without_code(fields, is_version_4(transformers)))
    else:
        remedy = "allow its own code with --trust-remote-code" if "auto_map" in fields else "upgrade transformers"
        raise UsageError(f"transformers {transformers.__version__} has no `{fields['model_type']}`; {remedy}")
    text = config.get_text_config()
    if getattr(text, "pad_token_id", None) is None and hasattr(text, "vocab_size"):
        # A classifier refuses batches without one, and a real run takes the tokenizer's.
        text.pad_token_id = 0
    if getattr(config, "is_encoder_decoder", False) and getattr(config, "decoder_start_token_id", None) is None:
        config.decoder_start_token_id = 0
    return config


def is_version_4(transformers: Any) -> bool:
    return int(transformers.__version__.split(".")[0]) < 5


def without_code(fields: dict[str, Any], keeps_old_names: bool) -> dict[str, Any]:
    """A config can name code to download: classes in `auto_map`, and kernels as its implementations.

    batchfit adds version 4's names for the rotary settings, which version 5 would apply to every kind of layer.
    """
    is_by_layer = "full_attention" in (fields.get("rope_parameters") or ()) and not keeps_old_names
    dropped = ("auto_map", *(("rope_scaling", "rope_theta", "partial_rotary_factor") if is_by_layer else ()))
    kept = {name: value for name, value in fields.items() if name not in dropped and "_implementation" not in name}
    return {name: without_code(it, keeps_old_names) if isinstance(it, dict) else it for name, it in kept.items()}


def class_for(job: Job, config: Any, transformers: Any) -> Any:
    remote = getattr(config, "auto_map", {})
    if job.task == "auto" and not remote and config.architectures and hasattr(transformers, config.architectures[0]):
        return getattr(transformers, config.architectures[0])
    able = [
        task
        for task, name in AUTO_CLASSES.items()
        if name in remote or type(config) in getattr(transformers, name)._model_mapping
    ]
    task = next((task for task in (LIKELY_TASKS if job.task == "auto" else [job.task]) if task in able), None)
    if task is None:
        raise UsageError(f"`{config.model_type}` has no head for the task {job.task}; use one of {', '.join(able)}")
    return getattr(transformers, AUTO_CLASSES[task])


def quantised(job: Job, model_class: Any, options: dict[str, Any], transformers: Any) -> torch.nn.Module:
    """Weights are quantised as they load, so these are the real ones."""
    name, revision = job.repository()
    if "/" not in name and not Path(name).exists():
        raise UsageError(f"{job.precision} needs real weights, and `{name}` has none; give a hub id or a folder")
    if not getattr(options["config"], "quantization_config", None):
        need("bitsandbytes", job.precision)
        four_bits = {"load_in_4bit": True, "bnb_4bit_quant_type": "nf4", "bnb_4bit_compute_dtype": torch.bfloat16}
        bits = four_bits if job.precision == "int4" else {"load_in_8bit": True}
        options["quantization_config"] = transformers.BitsAndBytesConfig(**bits)
    return model_class.from_pretrained(name, revision=revision, **options)
