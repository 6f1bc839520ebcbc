"""An untrained, tiny LFM2-VL with d1's layer kinds, tokenizer rules and picture processing."""

import random
from string import ascii_letters

from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import (
    Lfm2VlConfig,
    Lfm2VlForConditionalGeneration,
    Lfm2VlImageProcessor,
    Lfm2VlProcessor,
    PreTrainedTokenizerFast,
)

from d1gguf.request import prompt
from d1gguf.request.document import state_text

from . import data

SPLIT = (
    r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]|\s+(?!\S)|\s"
)
SPECIAL = [
    *("<|pad|>", "<|startoftext|>", "<|im_start|>", "<|im_end|>", "<image>"),
    *(f"<|img_row_{row}_col_{col}|>" for row in range(1, 11) for col in range(1, 11)),
    *("<|img_thumbnail|>", "<|image_start|>", "<|image_end|>"),
]
LAYERS = ["conv", "full_attention", "conv", "full_attention", "conv", "conv"]


def new_processor() -> Lfm2VlProcessor:
    rng = random.Random(0)
    corpus = ["Yes", "No", "NO", "yes", "no", "user", "assistant"]
    corpus += [f"{i:02}" for i in range(260)] + [" " + letter for letter in ascii_letters]
    corpus *= 60
    for _ in range(4000):
        example = rng.choice([data.message, data.message, data.picture])(rng)
        question = rng.choice(list(example.questions.values()))
        body = prompt.render_body(question, hash)
        corpus.append(prompt.user_text(state_text(example.state), body))
    bpe = Tokenizer(models.BPE(ignore_merges=True))
    bpe.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(SPLIT), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    bpe.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(min_frequency=14, initial_alphabet=alphabet, show_progress=False)
    bpe.train_from_iterator(corpus, trainer)
    bpe.add_special_tokens(SPECIAL)
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=bpe,
        bos_token="<|startoftext|>",
        eos_token="<|im_end|>",
        pad_token="<|pad|>",
    )
    return Lfm2VlProcessor(Lfm2VlImageProcessor(resample=3), tokenizer)


def new_model(processor: Lfm2VlProcessor) -> Lfm2VlForConditionalGeneration:
    tokenizer = processor.tokenizer
    ids = {f"{name}_token_id": getattr(tokenizer, f"{name}_token_id") for name in ("bos", "eos")}
    settings = {
        "text_config": {
            "model_type": "lfm2",
            "vocab_size": len(tokenizer),
            # K-quants need rows that are multiples of 256.
            "hidden_size": 256,
            "intermediate_size": 256,
            "block_auto_adjust_ff_dim": False,
            "num_hidden_layers": len(LAYERS),
            "layer_types": LAYERS,
            "num_attention_heads": 4,
            "num_key_value_heads": 2,
            "max_position_embeddings": 32768,
            "pad_token_id": tokenizer.pad_token_id,
            **ids,
        },
        "vision_config": {
            "model_type": "siglip2_vision_model",
            "hidden_size": 64,
            "intermediate_size": 96,
            "num_hidden_layers": 3,  # the converter needs three to name the projector
            "num_attention_heads": 2,
            "vision_use_head": False,
        },
        "image_token_id": processor.image_token_id,
        "projector_hidden_size": 256,
        "projector_use_layernorm": False,
    }
    return Lfm2VlForConditionalGeneration(Lfm2VlConfig(**settings))
