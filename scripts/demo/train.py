"""Train the demo model on generated examples and save its BF16 checkpoint.

Run: python -m scripts.demo.train FOLDER [STEPS]
"""

import random
import sys
from pathlib import Path
from typing import Any

import torch
from torch.nn import functional

from d1gguf.request import prompt
from d1gguf.request.document import state_text
from d1gguf.request.schema import option_labels

from . import checkpoint, data

BATCH = 32
REACH = 5  # the two closing convolutions let the last position see only this many
PICTURE_SIZES = [(256, 256)] * 6 + [(320, 224), (224, 320), (384, 384)]
TEXT_MIX = {"team": 9, "refund": 2, "angry": 2, "topic": 3, "urgency": 2}


class Orthogonal(torch.optim.Optimizer):
    """Muon in float32: torch's own iterates in bfloat16, which most CPUs only emulate."""

    def __init__(self, matrices: list[torch.nn.Parameter], lr: float) -> None:
        super().__init__(matrices, {"lr": lr})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        [group] = self.param_groups
        for weight in group["params"]:
            if weight.grad is None:
                continue
            momentum = self.state[weight].setdefault("momentum", torch.zeros_like(weight))
            momentum.lerp_(weight.grad, 0.1)
            tall = weight.shape[0] > weight.shape[1]
            x = (momentum.T if tall else momentum) / momentum.norm().clamp_min(1e-12)
            for _ in range(3):
                gram = x @ x.T
                x = 3.4445 * x + (2.0315 * gram @ gram - 4.775 * gram) @ x
            weight.sub_(x.T if tall else x, alpha=group["lr"])


class Trainer:
    def __init__(self) -> None:
        self.processor = checkpoint.new_processor()
        self.model = checkpoint.new_model(self.processor)
        self.vocabulary = self.processor.tokenizer.get_vocab()
        # A throwaway probe for the state's facts gets learning started before option matching.
        self.probe = torch.nn.Linear(256, len(data.FACTS))
        self.lengths = torch.zeros(0)
        layers = self.model.model.language_model.layers
        layers[-2].register_forward_pre_hook(self._keep_reach)
        layers[2].register_forward_hook(self._keep_middle)

    def _keep_reach(self, _: Any, inputs: tuple[torch.Tensor]) -> tuple[torch.Tensor]:
        positions = self.lengths[:, None] + torch.arange(-REACH, 0)
        return (inputs[0].take_along_dim(positions[..., None], dim=1),)

    def _keep_middle(self, _: Any, __: Any, hidden: torch.Tensor) -> None:
        self.middle = hidden[torch.arange(len(hidden)), self.lengths - 1]

    def loss(self, batch: list[tuple[data.Example, str]]) -> tuple[torch.Tensor, torch.Tensor]:
        """The loss of a batch of (example, question id), and which answers were right."""
        texts, targets = [], []
        facts = torch.zeros(len(batch), len(data.FACTS))
        for row, (example, name) in enumerate(batch):
            question, expected = example.questions[name], example.expected[name]
            body = prompt.render_body(question, self.vocabulary.get)
            state = state_text(example.state)
            texts.append(prompt.whole_prompt(state, body, example.image is not None))
            forms = body.forms[option_labels(question).index(expected)]
            targets.append(next(iter(forms.values())))
            facts[row, [data.FACTS.index(fact) for fact in example.facts]] = 1
        images = [[example.image] for example, _ in batch if example.image]
        inputs = self.processor(
            images or None, texts, padding=True, padding_side="right", return_tensors="pt"
        )
        self.lengths = inputs.pop("attention_mask").sum(1)
        if images:  # one size a batch, so the processor's padding is pure waste
            patches = int(inputs["pixel_attention_mask"][0].sum())
            for key in ("pixel_values", "pixel_attention_mask"):
                inputs[key] = inputs[key][:, :patches]
        logits = self.model(**inputs, use_cache=False, logits_to_keep=1).logits[:, -1]
        probed = self.probe(functional.rms_norm(self.middle, [256]))
        loss = functional.cross_entropy(logits, torch.tensor(targets), label_smoothing=0.02)
        loss = loss + 10 * functional.binary_cross_entropy_with_logits(probed, facts)
        return loss, logits.argmax(1) == torch.tensor(targets)


def draw_batches(rng: random.Random) -> list[list[tuple[data.Example, str]]]:
    """One step's examples, in groups of like length."""
    names = rng.choices(list(TEXT_MIX), list(TEXT_MIX.values()), k=BATCH - 8)
    texts = [(data.message(rng), name) for name in names]
    size = rng.choice(PICTURE_SIZES)
    pictures = [data.picture(rng, size) for _ in range(8)]
    groups = [
        [pair for pair in texts if pair[1] == "team"],
        [pair for pair in texts if pair[1] != "team"],
        [(example, rng.choice(list(example.questions))) for example in pictures],
    ]
    return [group for group in groups if group]


def train(folder: Path, steps: int) -> None:
    torch.manual_seed(0)
    rng, trainer = random.Random(1), Trainer()
    named = [*trainer.model.named_parameters(), *trainer.probe.named_parameters()]
    matrices = {name: p for name, p in named if p.ndim == 2 and ".layers." in name}
    optimizers = [
        Orthogonal(list(matrices.values()), lr=0.006),
        torch.optim.AdamW([p for name, p in named if name not in matrices], 2e-3, (0.9, 0.98)),
    ]
    schedules = [
        torch.optim.lr_scheduler.LambdaLR(o, lambda s: min((s + 1) / 30, 1, 2.5 * (1 - s / steps)))
        for o in optimizers
    ]
    recent: dict[str, list[bool]] = {}
    for step in range(1, steps + 1):
        for batch in draw_batches(rng):
            loss, right = trainer.loss(batch)
            (loss * len(batch) / BATCH).backward()
            for (_, name), hit in zip(batch, right.tolist(), strict=True):
                recent.setdefault(name, []).append(hit)
        torch.nn.utils.clip_grad_norm_([p for _, p in named], 1.0)
        for optimizer, schedule in zip(optimizers, schedules, strict=True):
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
        if step % 50 == 0:
            print(step, {k: round(sum(v) / len(v), 2) for k, v in sorted(recent.items())})
            recent.clear()
    trainer.model.to(torch.bfloat16).save_pretrained(folder)
    trainer.processor.save_pretrained(folder)


if __name__ == "__main__":
    train(Path(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) > 2 else 1400)
