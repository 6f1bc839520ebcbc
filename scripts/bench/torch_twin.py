"""The twin's shape in PyTorch BF16, with random weights: the race's third column."""

import torch
import transformers
from PIL import Image

from d1gguf.request.tokenizing import Job

from . import twin

IMAGE_TOKEN = twin.VOCABULARY - 1


class TorchTwin:
    def __init__(self) -> None:
        kinds = ["full_attention" if i in twin.ATTENTION else "conv" for i in range(twin.LAYERS)]
        text = transformers.Lfm2Config(
            vocab_size=twin.VOCABULARY,
            hidden_size=twin.WIDTH,
            intermediate_size=twin.FEED_FORWARD,
            block_auto_adjust_ff_dim=False,
            num_hidden_layers=twin.LAYERS,
            layer_types=kinds,
            num_attention_heads=twin.HEADS,
            num_key_value_heads=twin.KV_HEADS,
        )
        vision = transformers.Siglip2VisionConfig(
            hidden_size=twin.VISION_WIDTH,
            intermediate_size=twin.VISION_FEED_FORWARD,
            num_hidden_layers=twin.VISION_LAYERS,
            num_attention_heads=twin.VISION_HEADS,
            vision_use_head=False,
        )
        config = transformers.Lfm2VlConfig(
            text_config=text,
            vision_config=vision,
            image_token_id=IMAGE_TOKEN,
            projector_hidden_size=twin.WIDTH,
            projector_use_layernorm=False,
        )
        self._processor = transformers.Lfm2VlImageProcessor()
        with torch.device("meta"):
            model = transformers.Lfm2VlForConditionalGeneration(config).to(torch.bfloat16)
        self._model = model.to_empty(device="cpu").eval()
        self._model.tie_weights()
        noise = (torch.randn(1 << 20) * 0.02).bfloat16()  # tiling it is far quicker than drawing
        for tensor in (*self._model.parameters(), *self._model.buffers()):
            tiled = noise.repeat(tensor.numel() // len(noise) + 1)[: tensor.numel()]
            tensor.data.copy_(tiled.view_as(tensor) + (tensor.ndim == 1))

    @torch.inference_mode()
    def answer(self, job: Job) -> None:
        """One prompt a question, as the stock classes run it."""
        pictures = [Image.frombytes("RGB", picture.size, picture.rgb) for picture in job.pictures]
        pixels = self._processor(pictures, return_tensors="pt") if pictures else {}
        for branch in job.branches:
            ids = [IMAGE_TOKEN if token < 0 else token for token in job.trunk + branch]
            self._model(torch.tensor([ids]), **pixels, use_cache=False, logits_to_keep=1)
