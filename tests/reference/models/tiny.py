"""Checks the answers that the example's tests expect of their tiny models, with the real libraries.

Usage: tiny.py FOLDER [--record]

FOLDER is where the tests of rust-example/tests/inputs/ have left the models. With
--record, the answers are written instead.
"""

import json
import sys
from pathlib import Path

import timm
import torch
import transformers
from PIL import Image
from sentence_transformers import SentenceTransformer

ANSWERS = Path(__file__).parents[3] / "rust-example/tests/inputs/answers.json"
# The likeliest token must lead by this much, so that no machine's rounding picks another.
LEAST_LEAD = 1e-3

Answer = str | list[float]


def continued(folder: Path, is_chat: bool) -> Answer:
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    # The default attention of transformers 4 ignores GPT-2's two settings for the scale.
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager")
    prompt = (folder / "prompt.txt").read_text()
    batch = tokenizer(prompt, return_tensors="pt")
    if is_chat:
        message = [{"role": "user", "content": prompt}]
        text = tokenizer.apply_chat_template(message, add_generation_prompt=True, tokenize=False)
        batch = tokenizer(text, add_special_tokens=False, return_tensors="pt")
    result = model.generate(
        **batch, output_logits=True, output_scores=True, return_dict_in_generate=True
    )
    # The scores have the repetition penalty, and where the model samples they also have its top-k.
    logits = result.logits if model.generation_config.do_sample else result.scores
    first, second = torch.cat(logits).topk(2).values.T
    assert (first - second).min() > LEAST_LEAD, f"{folder} has a near tie"

    def decode(tokens: torch.Tensor) -> str:
        return str(tokenizer.decode(tokens, skip_special_tokens=True))

    whole, length = result.sequences[0], batch["input_ids"].shape[1]
    if is_chat:
        return f"{prompt}\n{decode(whole[length:])}"
    return prompt + decode(whole).removeprefix(decode(whole[:length]))


def generate(folder: Path) -> Answer:
    return continued(folder, is_chat=False)


def llama(folder: Path) -> Answer:
    return continued(folder, is_chat=False)


def chat(folder: Path) -> Answer:
    return continued(folder, is_chat=True)


def embed(folder: Path) -> Answer:
    model = SentenceTransformer(str(folder), device="cpu")
    query, lines = ((folder / name).read_text().splitlines() for name in ("query.txt", "lines.txt"))
    if model.default_prompt_name:
        scores = model.similarity(model.encode(query), model.encode(lines))
    else:
        scores = model.similarity(model.encode_query(query), model.encode_document(lines))
    return [round(score, 5) for score in scores[0].tolist()]


def classify(folder: Path) -> Answer:
    model = timm.create_model(f"local-dir:{folder}", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    logits = model(transform(Image.open(folder / "photo.png")).unsqueeze(0))
    return [round(probability, 5) for probability in logits[0].softmax(0).tolist()]


def is_same(found: Answer, recorded: Answer | None) -> bool:
    if isinstance(found, list) and isinstance(recorded, list):
        return bool(torch.allclose(torch.tensor(found), torch.tensor(recorded), atol=1e-4))
    return found == recorded


def main() -> None:
    transformers.logging.set_verbosity_error()
    with torch.no_grad():
        answers = {
            run.__name__: {
                folder.name: run(folder)
                for folder in sorted(Path(sys.argv[1], run.__name__).iterdir())
            }
            for run in (chat, classify, embed, generate, llama)
        }
    if "--record" in sys.argv:
        ANSWERS.write_text(json.dumps(answers, indent=1) + "\n")
        return
    wrong = [
        f"{command} {case}: {answers[command].get(case)}, and the tests expect {recorded}"
        for command, cases in json.loads(ANSWERS.read_text()).items()
        for case, recorded in cases.items()
        if not is_same(answers[command].get(case, ""), recorded)
    ]
    if wrong:
        sys.exit("\n".join(wrong))
    print(f"The libraries give the {sum(map(len, answers.values()))} answers that the tests expect")


if __name__ == "__main__":
    main()
