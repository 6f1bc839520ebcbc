"""Turn a checkpoint into GGUF files with llama.cpp's own converter and quantizer.

python -m scripts.demo.export            rebuilds the files that ship in d1gguf/models/demo
python -m scripts.demo.export FOLDER     writes float32 files, for exactness checks
"""

import json
import runpy
import shutil
import sys
import tempfile
from importlib import import_module
from pathlib import Path

from safetensors.torch import load_file, save_file

from d1gguf.api import quantize_file

from ..llama_source import source_tree

DEMO = Path(__file__).parents[2] / "d1gguf" / "models" / "demo"


def convert(checkpoint: Path, model: Path, projector: Path, precision: str) -> None:
    source = source_tree()
    sys.path[:0] = [str(source), str(source / "gguf-py")]
    # The converter knows pre-tokenizers by the hash of their output, which a new vocabulary lacks.
    import_module("conversion.base").TextModel.get_vocab_base_pre = lambda *_: "lfm2"
    with tempfile.TemporaryDirectory() as scratch:
        copy = Path(shutil.copytree(checkpoint, Path(scratch) / "d1gguf-demo"))
        config = json.loads((copy / "config.json").read_text())
        config["auto_map"] = {"AutoModel": "modeling_d1.D1Model"}  # how it recognises d1
        (copy / "config.json").write_text(json.dumps(config))
        tokenizer = json.loads((copy / "tokenizer_config.json").read_text())
        tokenizer["add_bos_token"] = False
        (copy / "tokenizer_config.json").write_text(json.dumps(tokenizer))
        weights = load_file(copy / "model.safetensors")
        # The converter expects the vision tower under the name that older transformers saved.
        renamed = {k.replace("tower.", "tower.vision_model."): v for k, v in weights.items()}
        (copy / "model.safetensors").unlink()
        save_file(renamed, copy / "model.safetensors")
        for target, flags in ((model, []), (projector, ["--mmproj"])):
            sys.argv = ["", str(copy), "--outfile", str(target), "--outtype", precision, *flags]
            runpy.run_path(str(source / "convert_hf_to_gguf.py"), run_name="__main__")


def main() -> None:
    if len(sys.argv) > 1:
        folder = Path(sys.argv[1])
        folder.mkdir(parents=True, exist_ok=True)
        files = folder / "demo-F32.gguf", folder / "mmproj-demo-F32.gguf"
        convert(DEMO / "checkpoint", *files, "f32")
        return
    with tempfile.TemporaryDirectory() as scratch:
        unquantized = Path(scratch) / "demo-BF16.gguf"
        convert(DEMO / "checkpoint", unquantized, DEMO / "mmproj-demo-BF16.gguf", "bf16")
        quantize_file(unquantized, DEMO / "demo-Q4_K_M.gguf", "Q4_K_M")


if __name__ == "__main__":
    main()
