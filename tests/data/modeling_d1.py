"""Remote code of our own for the demo's checkpoint, called as Liquid's is. It answers nouls."""

from pathlib import Path

from transformers import AutoTokenizer, Lfm2VlForConditionalGeneration


class D1Model(Lfm2VlForConditionalGeneration):
    def system_one(self, state, questions, images=None):
        Path(self.name_or_path, "ran").touch()
        tokenizer = AutoTokenizer.from_pretrained(self.name_or_path, trust_remote_code=False)
        [(name, question)] = questions.items()
        ids = tokenizer(
            f"<|startoftext|><|im_start|>user\n{state}\n\n\nQUESTION:\n{question['instructions']}"
            "\n\nReply with yes or no only.<|im_end|>\n<|im_start|>assistant\n",
            return_tensors="pt",
        ).input_ids
        logits = self(ids).logits[0, -1]
        yes, no = (
            logits[tokenizer.convert_tokens_to_ids(forms)].max()
            for forms in (["yes", "Yes"], ["no", "No", "NO"])
        )
        answer = {"type": "noul", "noul": (yes - no).sigmoid().item()}
        return {"answers": {name: answer}, "usage": {"input_tokens": ids.numel()}}
