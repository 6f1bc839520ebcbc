"""The PyTorch side: transformers' stock classes, one prompt a question. Only this imports torch."""

import time
from pathlib import Path
from typing import Any

import torch
import transformers
from PIL import Image

from ..errors import ModelError
from ..request import prompt
from ..request.pictures import load_pictures
from ..request.reply import distribution
from ..request.schema import Request
from .results import Result, hash_tokens


class PyTorchModel:
    def __init__(self, folder: Path, dtype: str, device: str, remote_code: bool) -> None:
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        accelerator = None if device == "cpu" else torch.accelerator.current_accelerator(True)
        self.device = str(accelerator or "cpu")
        self.versions = {"torch": torch.__version__, "transformers": transformers.__version__}
        self._remote_code = remote_code
        loader = (
            transformers.AutoModel if remote_code else transformers.Lfm2VlForConditionalGeneration
        )
        try:
            self._processor = transformers.Lfm2VlProcessor.from_pretrained(folder)
            model, loaded = loader.from_pretrained(
                str(folder),
                dtype=getattr(torch, dtype),
                trust_remote_code=remote_code,
                output_loading_info=True,
            )
        except Exception as error:  # a wrong folder fails in many ways, deep in transformers
            raise ModelError(f"could not load the reference from {folder}: {error}") from error
        if missing := sorted(loaded["missing_keys"]):  # else they would silently stay random
            raise ModelError(f"{folder} lacks {len(missing)} weights, such as {missing[0]}")
        if remote_code and not hasattr(model, "system_one"):
            raise ModelError(f"{folder} has no remote code with a system_one method")
        self._model = model.to(self.device).eval()

    @torch.inference_mode()
    def answer(self, request: Request) -> Result:
        started = time.perf_counter()
        images = [Image.frombytes("RGB", p.size, p.rgb) for p in load_pictures(request.images)]
        opening, pixels, carried = self._ids(prompt.OPEN, control=True), {}, prompt.USER
        if images:
            markup = prompt.OPEN + prompt.USER + prompt.IMAGE * len(images)
            pixels = self._processor([images], [markup], return_tensors="pt").to(self.device)
            opening, carried = pixels.pop("input_ids")[0].tolist(), ""
            del pixels["attention_mask"]
        probabilities, tokens = {}, {}
        for name, question in request.questions.items():
            body = prompt.render_body(question, self._single_token)
            ids = opening + self._ids(carried + prompt.user_text(request.state, body))
            ids += self._ids(prompt.CLOSE, control=True)
            tokens[name] = hash_tokens(ids, body)
            if not self._remote_code:
                probabilities[name] = self._probabilities(ids, pixels, body)
        counted = None
        if self._remote_code:
            questions = {
                name: {field: value for field, value in vars(q).items() if value is not None}
                for name, q in request.questions.items()
            }
            reply = self._model.system_one(request.state, questions, images=images or None)
            probabilities = {
                name: list(distribution(a).values()) for name, a in reply["answers"].items()
            }
            counted = reply["usage"]["input_tokens"]
        return Result(probabilities, tokens, time.perf_counter() - started, input_tokens=counted)

    def _probabilities(self, ids: list[int], pixels: Any, body: prompt.Body) -> list[float]:
        inputs = torch.tensor([ids], device=self.device)
        logits = (
            self._model(inputs, **pixels, use_cache=False, logits_to_keep=1).logits[0, -1].cpu()
        )
        best = torch.stack([logits[list(forms.values())].max() for forms in body.forms])
        probabilities: list[float] = best.double().softmax(0).tolist()
        return probabilities

    def _ids(self, text: str, control: bool = False) -> list[int]:
        encode = self._processor.tokenizer.encode
        return list(encode(text, add_special_tokens=False, split_special_tokens=not control))

    def _single_token(self, text: str) -> int | None:
        ids = self._ids(text)
        return ids[0] if len(ids) == 1 else None
