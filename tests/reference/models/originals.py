"""Runs each example model's Python original, and stores its inputs and answers for the Rust tests.

Usage: originals.py FOLDER [MODEL...]

FOLDER holds the unpacked silero-vad package, and receives a safetensors file for each model.
"""

import json
import shutil
import sys
import wave
from collections.abc import Callable
from importlib import import_module
from importlib.resources import files
from pathlib import Path

import timm
import torch
import torchvision
from PIL import Image
from safetensors.torch import load_file, save_file
from sentence_transformers import SentenceTransformer, models
from transformers import AutoModelForCausalLM, AutoTokenizer

Answers = tuple[dict[str, torch.Tensor], object]

PHOTOS = {
    "sklearn": ["datasets/images/china.jpg", "datasets/images/flower.jpg"],
    "skimage": ["data/chelsea.png", "data/coffee.png", "data/camera.png", "data/rocket.jpg"],
}
SENTENCES = [
    "How do two processes share one tensor?",
    "Open the segment by its name, and both see the same memory.",
    "Der Kaffee im Café war süß — 咖啡 ☕.",
    "",
    "A sentence that goes on, " * 25 + "until it is about tensors that processes share. " * 50,
]
EMBEDDERS = [
    "sentence-transformers/all-MiniLM-L6-v2",
    "sentence-transformers/all-MiniLM-L12-v2",
    "intfloat/e5-small-v2",
]
PROMPTS = ["The meaning of life is", "In 1969, two astronauts landed on the Moon. They", "A"]


def resnet(folder: Path) -> Answers:
    model = timm.create_model("hf_hub:timm/resnet18.a1_in1k", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    paths = [
        Path(shutil.copy(str(files(package) / name), folder))
        for package, names in PHOTOS.items()
        for name in names
    ]
    images = torch.stack([transform(Image.open(path).convert("RGB")) for path in paths])
    return {"images": images, "logits": model(images)}, [path.name for path in paths]


def with_random_weights(model: torch.nn.Module, weights: Path) -> Answers:
    """Gives the batch norms real statistics, without which the input would fade to nothing."""
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = None
            torch.nn.init.uniform_(module.weight, 0.5, 2)
            torch.nn.init.normal_(module.bias, 1, 0.5)
    model.train()(torch.randn(8, 3, 96, 96))
    save_file(model.eval().state_dict(), weights)
    images = torch.randn(2, 3, 224, 224)
    return {"images": images, "logits": model(images)}, None


def bottleneck(folder: Path) -> Answers:
    model = torchvision.models.ResNet(torchvision.models.resnet.Bottleneck, [2, 1, 1, 1])
    return with_random_weights(model, folder / "bottleneck-weights.safetensors")


def mobilenet(folder: Path) -> Answers:
    model = torchvision.models.mobilenet_v2()
    torch.nn.init.normal_(model.classifier[1].weight, std=0.1)
    return with_random_weights(model, folder / "mobilenet-weights.safetensors")


def minilm(folder: Path) -> Answers:
    """Also runs a model that the library saves here with CLS pooling and a prompt for queries."""
    encoder = models.Transformer(EMBEDDERS[0], max_seq_length=48)
    pooling = models.Pooling(encoder.get_word_embedding_dimension(), pooling_mode="cls")
    saved = SentenceTransformer(modules=[encoder, pooling], prompts={"query": "Search for: "})
    saved.save(str(folder / "cls"), create_model_card=False)
    tensors = {}
    for name in [*EMBEDDERS, str((folder / "cls").resolve())]:
        model = SentenceTransformer(name, device="cpu")
        options = {"convert_to_tensor": True, "normalize_embeddings": True}
        tensors[f"{name} documents"] = model.encode_document(SENTENCES, **options)
        tensors[f"{name} query"] = model.encode_query(SENTENCES[0], **options)
    return tensors, SENTENCES


def gpt2(folder: Path) -> Answers:
    """Also saves the model as fine-tuning does, with a tokenizer that has padded a batch."""
    name = "distilbert/distilgpt2"
    tokenizer = AutoTokenizer.from_pretrained(name)
    model = AutoModelForCausalLM.from_pretrained(name).eval()
    tensors, texts = {}, []
    for index, prompt in enumerate(PROMPTS):
        batch = tokenizer(prompt, return_tensors="pt")
        tokens = model.generate(**batch, max_new_tokens=50, do_sample=False)[0]
        tensors[f"prompt.{index}"] = batch["input_ids"][0]
        tensors[f"logits.{index}"] = model(**batch).logits[0, -1].clone()
        tensors[f"tokens.{index}"] = tokens[batch["input_ids"].shape[1] :].clone()
        text = tokenizer.decode(tokens, clean_up_tokenization_spaces=False)
        texts.append([prompt, text])
    tokenizer.pad_token = tokenizer.eos_token
    tokenizer(PROMPTS, padding="max_length", truncation=True, max_length=64)
    tokenizer.save_pretrained(folder / "fine-tuned")
    model.save_pretrained(folder / "fine-tuned", max_shard_size="200MB")
    return tensors, texts


def recording(path: Path) -> torch.Tensor:
    """Writes pieces of speech.wav, which eSpeak NG spoke, between pauses and over faint noise."""
    with wave.open(str(Path(__file__).with_name("speech.wav"))) as file:
        speech = torch.frombuffer(bytearray(file.readframes(file.getnframes())), dtype=torch.int16)
    pieces = []
    for pause, length, gain in [
        *((9000, 30000, 1.0), (20000, 2500, 0.7), (16000, 18000, 0.3), (1000, 30000, 0.8)),
        *((4000, 12000, 1.0), (50000, 30000, 0.1), (30000, 15001, 0.9)),
    ]:
        pieces += [torch.zeros(pause), speech[:length] * gain]
    signal = torch.cat(pieces)
    samples = (signal + 30 * torch.randn(len(signal))).clamp(-32768, 32767).short()
    with wave.open(str(path), "wb") as output:
        output.setparams((1, 2, 16000, 0, "NONE", ""))
        output.writeframes(samples.numpy().tobytes())
    return samples / 32768


def silero(folder: Path) -> Answers:
    """Runs the makers' PyTorch model on the weights of their safetensors file, which differ."""
    sys.path.append(str(folder))
    package = import_module("silero_vad")
    model = package.load_silero_vad()
    layers = {f"conv{index + 1}": f"encoder.{index}.reparam_conv" for index in range(4)}
    layers |= {"lstm_cell": "decoder.rnn", "final_conv": "decoder.decoder.2"}
    state = model.state_dict()
    for name, weight in load_file(folder / "silero_vad/data/silero_vad_16k.safetensors").items():
        layer, part = name.split(".")
        name_in_model = (
            "stft.forward_basis_buffer" if layer == "stft_conv" else f"{layers[layer]}.{part}"
        )
        state[f"_model.{name_in_model}"].copy_(weight)

    audio = recording(folder / "recording.wav")
    probabilities = model.audio_forward(audio.unsqueeze(0), 16000)[0]
    segments = [[s["start"], s["end"]] for s in package.get_speech_timestamps(audio, model)]
    return {"probabilities": probabilities, "segments": torch.tensor(segments)}, None


def main() -> None:
    folder = Path(sys.argv[1])
    every: list[Callable[[Path], Answers]] = [resnet, bottleneck, mobilenet, minilm, gpt2, silero]
    for model in every:
        if sys.argv[2:] and model.__name__ not in sys.argv[2:]:
            continue
        print(f"Running the original of {model.__name__}", flush=True)
        torch.manual_seed(0)
        with torch.no_grad():
            tensors, texts = model(folder)
        save_file(tensors, folder / f"{model.__name__}.safetensors", {"texts": json.dumps(texts)})


if __name__ == "__main__":
    main()
