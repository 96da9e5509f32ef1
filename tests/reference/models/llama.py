"""Stores transformers' answers for the Llama family, for rust-example/tests/llama/.

Usage: llama.py FOLDER LLAMA_CPP

LLAMA_CPP is the folder that tests/scripts/llama-cpp.sh prints. FOLDER receives llama.json, and in
llama/ small random models, each also as the GGUF files that llama.cpp's own tools make of it.
"""

import json
import random
import subprocess
import sys
from pathlib import Path
from typing import Any

import gguf
import sentencepiece
import torch
import transformers
from safetensors.torch import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer
from transformers.convert_slow_tokenizer import SentencePieceExtractor
from transformers.utils import sentencepiece_model_pb2_new

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPTS = ["The meaning of life is", "Our 2 cafés ☕ are known for", "To add 12 and 30, you first"]
SIZES = {
    "hidden_size": 256,
    "intermediate_size": 256,
    "num_hidden_layers": 2,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "max_position_embeddings": 1024,
    "initializer_range": 0.08,
}
LLAMA3 = {
    "rope_type": "llama3",
    "factor": 8.0,
    "original_max_position_embeddings": 64,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 256}
# llama.cpp's converter drops a sliding window, so that model's GGUF file answers without one.
MODELS: dict[str, dict[str, Any]] = {
    "llama": {"rope_scaling": LLAMA3, "rope_theta": 5e5, "head_dim": 64},
    "qwen2": {"rope_scaling": YARN, "tie_word_embeddings": True},
    "mistral": {"sliding_window": 40},
}
TEXT = "Two processes share one tensor, and it's 1,024 × 768 floats. " * 15
# llama.cpp's sources have these vocabularies, with the ids that their original tokenizers give.
VOCABULARIES = ["gpt-2", "llama-bpe", "llama-spm", "qwen2", "refact", "starcoder"]
VOCABULARY_FOLDER = "source/models"
CONVERTER = "source/convert_hf_to_gguf.py"

Cases = list[tuple[str, list[int]]]


def smollm2() -> list[dict[str, Any]]:
    tokenizer = AutoTokenizer.from_pretrained(SMOLLM2)
    model = AutoModelForCausalLM.from_pretrained(SMOLLM2, dtype=torch.float32)
    cases = []
    for prompt in PROMPTS:
        message = [{"role": "user", "content": prompt}]
        chat = tokenizer.apply_chat_template(message, add_generation_prompt=True, return_dict=True)
        for is_chat, ids in [(False, tokenizer(prompt)["input_ids"]), (True, chat["input_ids"])]:
            mask = torch.ones(1, len(ids))
            whole = model.generate(torch.tensor([ids]), attention_mask=mask, max_new_tokens=50)
            tokens = whole[0, len(ids) :].tolist()
            text = tokenizer.decode(tokens, skip_special_tokens=True)
            cases.append({"prompt": prompt, "chat": is_chat, "tokens": tokens, "text": text})
    return cases


def texts() -> list[str]:
    """Lines of this project's manual, and seeded mixtures of awkward pieces."""
    manual = (Path(__file__).parents[3] / "docs/operations.md").read_text()
    pieces = [*" \t\n.,'-=/", "  ", "    ", "\r\n", "'S", "'ll", "e\u0301", "é", "咖啡", "🦙", "½"]
    pieces += ["0", "12345", "the", " Tensor", "HTTP", "ooo", "Привет", "\u00a0"]
    generator = random.Random(0)
    mixed = ["".join(generator.choices(pieces, k=generator.randint(1, 20))) for _ in range(1000)]
    return [*manual.split("\n\n"), *mixed]


def sentence_piece(vocabulary: Path, is_small: bool) -> bytes:
    """The model of Google's library that has a GGUF file's tokens, or a few of them."""
    fields = gguf.GGUFReader(vocabulary).fields
    keys = ("tokens", "scores", "token_type")
    columns = [fields[f"tokenizer.ggml.{key}"].contents() for key in keys]
    model = sentencepiece_model_pb2_new.ModelProto()
    model.trainer_spec.model_type = model.trainer_spec.BPE
    model.trainer_spec.byte_fallback = True
    model.normalizer_spec.remove_extra_whitespaces = False
    for index, (piece, score, kind) in enumerate(zip(*columns, strict=True)):
        is_letter = len(piece) == 1 and (piece.isascii() or piece == "▁")
        if not is_small or index < 500 or is_letter:
            model.pieces.add(piece=piece, score=score, type=kind)
    return bytes(model.SerializeToString())


def save_tokenizer(folder: Path, pieces: bytes) -> transformers.LlamaTokenizerFast:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "tokenizer.model").write_bytes(pieces)
    vocab, merges = SentencePieceExtractor(str(folder / "tokenizer.model")).extract()
    bpe = Tokenizer(models.BPE(vocab, merges, byte_fallback=True))
    bpe.pre_tokenizer = pre_tokenizers.Metaspace(split=False)
    bpe.decoder = decoders.Sequence([decoders.ByteFallback(), decoders.Metaspace()])
    tokenizer = transformers.LlamaTokenizerFast(tokenizer_object=bpe, legacy=True)
    tokenizer.save_pretrained(folder)
    return tokenizer


def without_scores(folder: Path, llama_cpp: Path, pieces: bytes) -> Path:
    """The GGUF vocabulary that the converter makes of a folder with only tokenizer.json."""
    size = len(save_tokenizer(folder, pieces))
    (folder / "tokenizer.model").unlink()
    config = transformers.LlamaConfig(vocab_size=size, architectures=["LlamaForCausalLM"])
    config.save_pretrained(folder)
    path = folder.with_suffix(".gguf")
    run(sys.executable, llama_cpp / CONVERTER, folder, "--vocab-only", "--outfile", path)
    assert set(gguf.GGUFReader(path).fields["tokenizer.ggml.scores"].contents()) == {-1000}
    return path


def token_ids(folder: Path, llama_cpp: Path) -> dict[str, Cases]:
    """Texts and their ids, by the GGUF file that should give them."""
    vocabularies = llama_cpp / VOCABULARY_FOLDER
    cases: dict[str, Cases] = {}
    for name in VOCABULARIES:
        path = vocabularies / f"ggml-vocab-{name}.gguf"
        inputs = Path(f"{path}.inp").read_bytes().decode().split("\n__ggml_vocab_test__\n")[:-1]
        lines = Path(f"{path}.out").read_text().splitlines()
        ids = [[int(word) for word in line.split()] for line in lines]
        cases[str(path)] = list(zip(inputs, ids, strict=True))
    path = vocabularies / "ggml-vocab-llama-spm.gguf"
    pieces = sentence_piece(path, False)
    google = sentencepiece.SentencePieceProcessor(model_proto=pieces)
    cases[str(path)] += [(text, google.encode(text)) for text in texts()]
    cases[str(without_scores(folder / "llama/no-scores", llama_cpp, pieces))] = cases[str(path)]
    own = AutoTokenizer.from_pretrained(SMOLLM2)
    cases[str(folder / "smollm2-f16.gguf")] = [(text, own.encode(text)) for text in texts()]
    return cases


def run(*command: str | Path) -> None:
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        sys.exit(done.stderr)


def dequantized(path: Path, model: transformers.PreTrainedModel) -> dict[str, torch.Tensor]:
    """The values in a GGUF file, under the names and in the order of `model`."""
    tensors = {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, model.config.num_hidden_layers)
    state = {}
    for name in model.state_dict():
        own = names.get_name(name, try_suffixes=(".weight", ".bias"))
        tensor = tensors.get(own or "", tensors["token_embd.weight"])
        values = torch.tensor(gguf.dequantize(tensor.data, tensor.tensor_type))
        if model.config.model_type != "qwen2" and ("q_proj" in name or "k_proj" in name):
            pairs = values.unflatten(0, (-1, model.model.layers[0].self_attn.head_dim // 2, 2))
            values = pairs.transpose(1, 2).reshape(values.shape)
        state[name] = values
    return state


def random_model(kind: str, folder: Path, llama_cpp: Path, pieces: bytes) -> None:
    """Saves the model, its GGUF files, and the logits that each should give."""
    tokenizer = save_tokenizer(folder, pieces)
    config = AutoConfig.for_model(kind, vocab_size=len(tokenizer), **SIZES, **MODELS[kind])
    model = AutoModelForCausalLM.from_config(config).eval()
    for name, parameter in model.named_parameters():
        if parameter.dim() == 1:
            parameter.normal_(0 if name.endswith("bias") else 1, 0.3)
    model.save_pretrained(folder)
    wide, mixed = folder / "f32.gguf", folder / "q4_k_m.gguf"
    run(sys.executable, llama_cpp / CONVERTER, folder, "--outtype", "f32", "--outfile", wide)
    run(llama_cpp / "bin/llama-quantize", wide, mixed, "q4_k_m")

    tokens = torch.tensor([tokenizer.encode(TEXT)])
    answers = {"tokens": tokens[0], "model.safetensors": model(tokens).logits[0]}
    model.config.sliding_window = None
    answers[wide.name] = model(tokens).logits[0]
    model.load_state_dict(dequantized(mixed, model))
    answers[mixed.name] = model(tokens).logits[0]
    save_file(answers, folder.with_suffix(".safetensors"), {"text": TEXT})


def main() -> None:
    folder, llama_cpp = (Path(argument).resolve() for argument in sys.argv[1:])
    transformers.logging.set_verbosity_error()
    torch.manual_seed(0)
    pieces = sentence_piece(llama_cpp / VOCABULARY_FOLDER / "ggml-vocab-llama-spm.gguf", True)
    with torch.no_grad():
        for kind in MODELS:
            print(f"Running the original of a random {kind}", flush=True)
            random_model(kind, folder / "llama" / kind, llama_cpp, pieces)
        print("Running the original of SmolLM2", flush=True)
        answers = {"smollm2": smollm2(), "tokenizers": token_ids(folder, llama_cpp)}
    (folder / "llama.json").write_text(json.dumps(answers))


if __name__ == "__main__":
    main()
