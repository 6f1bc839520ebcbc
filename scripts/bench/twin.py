"""Write the twin: d1-3B's shape and Q4_K_M mix with random weights, for speed and memory only.

Run: python -m scripts.bench.twin [Q8_0|BF16]   (into the development cache)
"""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Kind

from d1gguf.models import DEMO_FOLDER

from ..llama_source import CACHE, source_tree

PROJECTOR = CACHE / "mmproj-twin-BF16.gguf"
LAYERS, ATTENTION = 30, (2, 5, 9, 13, 17, 21, 24, 27)
WIDTH, FEED_FORWARD, HEADS, KV_HEADS = 2048, 10752, 32, 8
VOCABULARY, BPE_TOKENS = 128_000, 124_893
VISION_LAYERS, VISION_WIDTH, VISION_FEED_FORWARD, VISION_HEADS = 27, 1152, 4304, 16

Tensor = tuple[str, tuple[int, ...], Kind]
rng = np.random.default_rng(0)


def six_bit_layer(index: int, count: int) -> Kind:
    """llama.cpp's Q4_K_M gives more bits to the first and last eighth and every third between."""
    more = index < count // 8 or index >= 7 * count // 8 or (index - count // 8) % 3 == 2
    return Kind.Q6_K if more else Kind.Q4_K


def text_tensors() -> Iterator[Tensor]:
    kv_width = WIDTH // HEADS * KV_HEADS
    yield "token_embd.weight", (VOCABULARY, WIDTH), Kind.Q6_K
    yield "token_embd_norm.weight", (WIDTH,), Kind.F32
    for layer in range(LAYERS):
        parts: list[Tensor] = [
            *((name, (WIDTH,), Kind.F32) for name in ("attn_norm", "ffn_norm")),
            *((name, (FEED_FORWARD, WIDTH), Kind.Q4_K) for name in ("ffn_gate", "ffn_up")),
            ("ffn_down", (WIDTH, FEED_FORWARD), six_bit_layer(layer, LAYERS)),
        ]
        if layer in ATTENTION:
            values = six_bit_layer(ATTENTION.index(layer), len(ATTENTION))
            parts += [(name, (WIDTH, WIDTH), Kind.Q4_K) for name in ("attn_q", "attn_output")]
            parts += [(f"attn_{side}_norm", (WIDTH // HEADS,), Kind.F32) for side in "qk"]
            parts += [("attn_k", (kv_width, WIDTH), Kind.Q4_K)]
            parts += [("attn_v", (kv_width, WIDTH), values)]
        else:
            parts += [("shortconv.conv", (WIDTH, 3), Kind.F32)]
            parts += [("shortconv.in_proj", (3 * WIDTH, WIDTH), Kind.Q4_K)]
            parts += [("shortconv.out_proj", (WIDTH, WIDTH), Kind.Q4_K)]
        yield from ((f"blk.{layer}.{name}.weight", shape, kind) for name, shape, kind in parts)


def vision_tensors() -> Iterator[Tensor]:
    width, wide = VISION_WIDTH, VISION_FEED_FORWARD
    biased: list[Tensor] = [
        ("mm.1", (WIDTH, 4 * width), Kind.BF16),
        ("mm.2", (WIDTH, WIDTH), Kind.BF16),
        ("v.patch_embd", (width, 3, 16, 16), Kind.F32),
        ("v.post_ln", (width,), Kind.F32),
    ]
    for block in (f"v.blk.{layer}" for layer in range(VISION_LAYERS)):
        biased += [(f"{block}.ln{n}", (width,), Kind.F32) for n in (1, 2)]
        biased += [(f"{block}.attn_{n}", (width, width), Kind.BF16) for n in ("q", "k", "v", "out")]
        biased += [(f"{block}.ffn_up", (wide, width), Kind.BF16)]
        biased += [(f"{block}.ffn_down", (width, wide), Kind.BF16)]
    yield "v.position_embd.weight", (256, width), Kind.F32
    for name, shape, kind in biased:
        yield f"{name}.weight", shape, kind
        yield f"{name}.bias", shape[:1], Kind.F32


def random_data(name: str, shape: tuple[int, ...], kind: Kind) -> Any:
    if kind in (Kind.F32, Kind.BF16):
        if len(shape) == 1 and name.endswith("weight"):
            return np.ones(shape, np.float32)
        spread = 0.5 if "shortconv" in name else 0.02
        return gguf.quantize(rng.standard_normal(shape, np.float32) * spread, kind)
    weights, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = rng.integers(0, 256, (shape[0], shape[1] // weights, size), np.uint8)
    # Fixed scales that centre the weights on zero with a spread near 0.02.
    if kind == Kind.Q4_K:
        blocks[..., :4] = np.array([1 / 8192, 7.5 / 8192], np.float16).view(np.uint8)
        blocks[..., 4:16] = [0xA0] * 8 + [0] * 4
    elif kind == Kind.Q8_0:
        blocks[..., :2] = np.array([1 / 4096], np.float16).view(np.uint8)
    else:
        blocks[..., -2:] = np.array([1 / 65536], np.float16).view(np.uint8)
    return blocks.reshape(shape[0], -1)


def vocabulary(demo: gguf.GGUFReader) -> dict[str, Any]:
    """Llama 3's tokens, which split text as d1's do, then d1's control tokens at their real ids."""
    llama = gguf.GGUFReader(source_tree() / "models" / "ggml-vocab-llama-bpe.gguf").fields
    tokens = llama["tokenizer.ggml.tokens"].contents()[:BPE_TOKENS]
    known = set(tokens)
    merges = [
        merge
        for merge in llama["tokenizer.ggml.merges"].contents()
        if known.issuperset([*merge.split(" "), merge.replace(" ", "")])
    ]
    control = {0: "<|pad|>", 1: "<|startoftext|>", 6: "<|im_start|>", 7: "<|im_end|>"}
    demo_tokens = demo.fields["tokenizer.ggml.tokens"].contents()
    control |= dict(enumerate(demo_tokens[demo_tokens.index("<image>") :], 14))
    rest = range(VOCABULARY - BPE_TOKENS)
    kinds = [gguf.TokenType.CONTROL if i in control else gguf.TokenType.UNUSED for i in rest]
    return {
        "tokenizer.ggml.tokens": tokens + [control.get(i, f"[PAD{i}]") for i in rest],
        "tokenizer.ggml.token_type": [gguf.TokenType.NORMAL] * BPE_TOKENS + kinds,
        "tokenizer.ggml.merges": merges,
        "tokenizer.ggml.padding_token_id": BPE_TOKENS,
        "tokenizer.ggml.bos_token_id": BPE_TOKENS + 1,
        "tokenizer.ggml.eos_token_id": BPE_TOKENS + 7,
    }


def write_like(
    template: gguf.GGUFReader, path: Path, changes: dict[str, Any], tensors: dict[str, Any]
) -> None:
    """Write a file with another's metadata, some of it changed, and (data, type) by tensor name."""
    draft = path.with_suffix(".part")
    writer = gguf.GGUFWriter(draft, template.fields["general.architecture"].contents())
    for key, field in template.fields.items():
        if not key.startswith("GGUF.") and key != "general.architecture":
            writer.add_key_value(key, changes.get(key, field.contents()), *field.types[:2])
    for name, (data, kind) in tensors.items():
        writer.add_tensor(name, data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    draft.replace(path)


def _write(template: gguf.GGUFReader, path: Path, changes: Any, tensors: Iterator[Tensor]) -> None:
    names = {"general.name": "d1gguf twin (random weights)", "general.size_label": "twin"}
    data = {name: (random_data(name, shape, kind), kind) for name, shape, kind in tensors}
    write_like(template, path, names | changes, data)


def make_twin(mix: str = "Q4_K_M") -> tuple[Path, Path]:
    model = CACHE / f"twin-{mix}.gguf"
    if not model.exists():
        demo = gguf.GGUFReader(DEMO_FOLDER / "demo-Q4_K_M.gguf")
        shape = {
            "lfm2.block_count": LAYERS,
            "lfm2.embedding_length": WIDTH,
            "lfm2.feed_forward_length": FEED_FORWARD,
            "lfm2.attention.head_count": HEADS,
            "lfm2.attention.head_count_kv": [KV_HEADS * (i in ATTENTION) for i in range(LAYERS)],
            "lfm2.vocab_size": VOCABULARY,
        }
        shape["general.file_type"] = gguf.LlamaFileType[f"MOSTLY_{mix}"]
        tensors = (
            (name, size, kind if mix == "Q4_K_M" or kind == Kind.F32 else Kind[mix])
            for name, size, kind in text_tensors()
        )
        _write(demo, model, shape | vocabulary(demo), tensors)
    if not PROJECTOR.exists():
        shape = {
            "clip.vision.projection_dim": WIDTH,
            "clip.vision.embedding_length": VISION_WIDTH,
            "clip.vision.feed_forward_length": VISION_FEED_FORWARD,
            "clip.vision.block_count": VISION_LAYERS,
            "clip.vision.attention.head_count": VISION_HEADS,
        }
        demo = gguf.GGUFReader(DEMO_FOLDER / "mmproj-demo-BF16.gguf")
        _write(demo, PROJECTOR, shape, vision_tensors())
    return model, PROJECTOR


if __name__ == "__main__":
    print(*make_twin(*sys.argv[1:]), sep="\n")
