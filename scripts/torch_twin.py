"""The twin's shape in PyTorch BF16, with random weights: the race's third column."""

import torch
import transformers

from d1gguf.jobs import Job

from . import twin


class TorchTwin:
    def __init__(self) -> None:
        kinds = ["full_attention" if i in twin.ATTENTION else "conv" for i in range(twin.LAYERS)]
        config = transformers.Lfm2Config(
            vocab_size=twin.VOCABULARY,
            hidden_size=twin.WIDTH,
            intermediate_size=twin.FEED_FORWARD,
            block_auto_adjust_ff_dim=False,
            num_hidden_layers=twin.LAYERS,
            layer_types=kinds,
            num_attention_heads=twin.HEADS,
            num_key_value_heads=twin.KV_HEADS,
        )
        with torch.device("meta"):
            model = transformers.Lfm2ForCausalLM(config).to(torch.bfloat16)
        self._model = model.to_empty(device="cpu").eval()
        self._model.tie_weights()
        noise = (torch.randn(1 << 20) * 0.02).bfloat16()  # tiling it is far quicker than drawing
        for tensor in (*self._model.parameters(), *self._model.buffers()):
            tiled = noise.repeat(tensor.numel() // len(noise) + 1)[: tensor.numel()]
            tensor.data.copy_(tiled.view_as(tensor) + (tensor.ndim == 1))

    @torch.inference_mode()
    def answer(self, job: Job) -> None:
        """One prompt a question, as the stock classes run it. Text only."""
        for branch in job.branches:
            self._model(torch.tensor([job.trunk + branch]), use_cache=False, logits_to_keep=1)
