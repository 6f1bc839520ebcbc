"""A checkpoint as unquantized GGUF files, one tensor in memory at a time."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Kind

from ..display.notices import track
from ..errors import ModelError
from ..files import stored
from .checkpoint import CheckpointFolder, Weight
from .template import SYSTEM_ONE

_TEXT, _TOWER = "model.language_model.", "model.vision_tower."
_PROJECTOR = "model.multi_modal_projector."
_RESIZE_FILTERS = {1: "lanczos", 2: "bilinear", 3: "bicubic"}  # by Pillow's numbers
_KEPT_IN_FLOAT32 = ("shortconv.conv.weight", "v.patch_embd.weight", "v.position_embd.weight")
_ROWS_AT_A_TIME = 8192


def convert_model(checkpoint: CheckpointFolder, target: Path, title: str) -> None:
    weights = {
        "model." + name.removeprefix(_TEXT) if name.startswith(_TEXT) else name: weight
        for name, weight in checkpoint.weights.items()
        if not name.startswith((_TOWER, _PROJECTOR))
    }
    if checkpoint.config.get("tie_word_embeddings", True):
        weights.pop("lm_head.weight", None)
    with _writing(checkpoint, target, gguf.MODEL_ARCH.LFM2, title, weights) as writer:
        config = checkpoint.config["text_config"]
        layers, rope = config["layer_types"], config.get("rope_parameters") or config
        writer.add_block_count(len(layers))
        writer.add_context_length(config["max_position_embeddings"])
        writer.add_embedding_length(config["hidden_size"])
        writer.add_feed_forward_length(weights["model.layers.0.feed_forward.w1.weight"].shape[0])
        writer.add_head_count(config["num_attention_heads"])
        writer.add_head_count_kv([config["num_key_value_heads"] * (t != "conv") for t in layers])
        writer.add_rope_freq_base(rope["rope_theta"])
        writer.add_layer_norm_rms_eps(config["norm_eps"])
        writer.add_vocab_size(config["vocab_size"])
        writer.add_shortconv_l_cache(config["conv_L_cache"])
        writer.add_string("lfm2.decision.type", "lfm2-d1")
        _add_vocabulary(writer, checkpoint, config["vocab_size"])


def convert_projector(checkpoint: CheckpointFolder, target: Path, title: str) -> None:
    weights = {
        name.replace("vision_model.", "")
        .replace("tower.", "tower.vision_model.")
        .removeprefix("model."): weight
        for name, weight in checkpoint.weights.items()
        if name.startswith((_TOWER, _PROJECTOR))
    }
    with _writing(checkpoint, target, gguf.MODEL_ARCH.MMPROJ, title, weights) as writer:
        config = checkpoint.config["vision_config"]
        processor = checkpoint.document("processor_config.json", "preprocessor_config.json")
        processor = processor.get("image_processor", processor)
        tiled = processor.get("do_image_splitting", True)
        writer.add_clip_has_vision_encoder(True)
        writer.add_clip_projector_type("lfm2")
        writer.add_vision_use_gelu(True)
        writer.add_vision_image_mean(processor["image_mean"])
        writer.add_vision_image_std(processor["image_std"])
        writer.add_vision_attention_layernorm_eps(config["layer_norm_eps"])
        writer.add_string("clip.vision.image_resize_algo", _RESIZE_FILTERS[processor["resample"]])
        tolerance = processor["max_pixels_tolerance"]
        writer.add_float32("clip.vision.preproc_max_pixels_tolerance", tolerance)
        for key, value in {
            "projection_dim": checkpoint.config["text_config"]["hidden_size"],
            "image_size": math.isqrt(config["num_patches"]) * config["patch_size"],
            "patch_size": config["patch_size"],
            "embedding_length": config["hidden_size"],
            "feed_forward_length": config["intermediate_size"],
            "block_count": config["num_hidden_layers"],
            "attention.head_count": config["num_attention_heads"],
            "projector.scale_factor": checkpoint.config["downsample_factor"],
            "preproc_min_tiles": processor["min_tiles"] if tiled else 1,
            "preproc_max_tiles": processor["max_tiles"] if tiled else 1,
            "preproc_tile_size": processor["tile_size"],
        }.items():
            writer.add_uint32(f"clip.vision.{key}", value)


def _add_vocabulary(writer: Any, checkpoint: CheckpointFolder, size: int) -> None:
    tokenizer = checkpoint.document("tokenizer.json")
    entries = {n: (text, gguf.TokenType.NORMAL) for text, n in tokenizer["model"]["vocab"].items()}
    for added in tokenizer["added_tokens"]:
        text = added["content"]
        # Only a control token stays plain text when a user writes it.
        control = added["special"] or (text.startswith("<|") and text.endswith("|>"))
        kind = gguf.TokenType.CONTROL if control else gguf.TokenType.USER_DEFINED
        entries[added["id"]] = text, kind
    if max(entries) >= size:
        raise ModelError(f"{checkpoint.path} has more tokens than the model has embeddings")
    listed = [entries.get(n, (f"[PAD{n}]", gguf.TokenType.UNUSED)) for n in range(size)]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("lfm2")
    writer.add_token_list([text for text, _ in listed])
    writer.add_token_types([kind for _, kind in listed])
    special = gguf.SpecialVocab(checkpoint.path, load_merges=True, n_vocab=size)
    special.add_special_token["bos"], special.chat_template = False, None
    special.add_to_gguf(writer, quiet=True)
    writer.add_chat_template([{"name": "systemone", "template": SYSTEM_ONE}])


@contextmanager
def _writing(
    checkpoint: CheckpointFolder,
    target: Path,
    architecture: Any,
    title: str,
    weights: dict[str, Weight],
) -> Iterator[Any]:
    """A writer for the metadata. The tensors follow it, as BF16 unless they are saved as F16."""
    names = gguf.get_tensor_name_map(architecture, len(weights))
    half = Kind.F16 if {w.dtype for w in weights.values()} == {"F16"} else Kind.BF16
    with stored.replacing(target) as draft:
        writer = gguf.GGUFWriter(draft, gguf.MODEL_ARCH_NAMES[architecture])
        writer.add_name(title)
        writer.add_file_type(gguf.LlamaFileType[f"MOSTLY_{half.name}"])
        try:
            yield writer
        except KeyError as error:
            raise ModelError(f"{checkpoint.path} lacks the setting or weight {error}") from None
        tensors = []
        for own, weight in weights.items():
            if not (name := names.get_name(own, try_suffixes=(".weight", ".bias"))):
                raise ModelError(f"{checkpoint.path} has the weight {own}, which d1-3B has not")
            shape, arrange = _arrangement(name, weight.shape)
            kind = Kind.F32 if len(shape) == 1 or name.endswith(_KEPT_IN_FLOAT32) else half
            size = math.prod(shape) * gguf.GGML_QUANT_SIZES[kind][1]
            writer.add_tensor_info(name, shape, np.dtype(np.float32), size, kind)
            tensors.append((weight, arrange, kind))
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        for weight, arrange, kind in track(tensors, "tensors"):
            values = arrange(weight.floats())
            parts = np.array_split(values, -(-len(values) // _ROWS_AT_A_TIME))
            writer.write_tensor_data(np.concatenate([gguf.quantize(part, kind) for part in parts]))
        writer.close()


def _arrangement(name: str, shape: tuple[int, ...]) -> tuple[tuple[int, ...], Callable[[Any], Any]]:
    """A tensor's shape in GGUF, and how its values get there."""
    if name == "v.patch_embd.weight":  # a linear layer over (row, column, colour), as a convolution
        side = math.isqrt(shape[1] // 3)
        return (shape[0], 3, side, side), lambda v: v.reshape(-1, side, side, 3).transpose(
            0, 3, 1, 2
        )
    kept = (shape[0], shape[2]) if name.endswith("shortconv.conv.weight") else shape
    return kept, lambda values: values.reshape(kept)
