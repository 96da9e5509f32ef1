"""Trains the demo's model, and stores it beside the digits and PyTorch's answers."""

from pathlib import Path

import torch
from safetensors.torch import save_file
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import nn
from torch.nn import functional

CREDIT = (
    "E. Alpaydin and C. Kaynak, Optical Recognition of Handwritten Digits (1998), "
    "UCI Machine Learning Repository, CC BY 4.0; the part that scikit-learn ships"
)
EPOCHS = 40
BATCH = 64


class Digits(nn.Module):
    """Two convolutions, then an LSTM that reads the pooled rows from top to bottom."""

    def __init__(self) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(1, 16, 3, padding=1)
        self.conv2 = nn.Conv2d(16, 16, 3, padding=1)
        self.lstm = nn.LSTM(4 * 16, 32, batch_first=True)
        self.fc = nn.Linear(32, 10)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        """Gives the logits of `[N, 8, 8]` images whose pixels count ink from 0 to 16."""
        x = images.unsqueeze(1) / 16
        x = functional.max_pool2d(self.conv2(self.conv1(x).relu()).relu(), 2)
        rows, _ = self.lstm(x.permute(0, 2, 3, 1).flatten(2))
        logits: torch.Tensor = self.fc(rows[:, -1])
        return logits


def train(images: torch.Tensor, labels: torch.Tensor) -> Digits:
    model = Digits()
    optimizer = torch.optim.AdamW(model.parameters())
    steps = EPOCHS * -(-len(images) // BATCH)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, max_lr=0.02, total_steps=steps)
    for _ in range(EPOCHS):
        for batch in torch.randperm(len(images)).split(BATCH):
            noisy = images[batch] + 2 * torch.randn(len(batch), 8, 8)
            loss = functional.cross_entropy(model(noisy), labels[batch])
            optimizer.zero_grad()
            torch.autograd.backward(loss)
            optimizer.step()
            schedule.step()
    return model.eval()


def main() -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    digits = load_digits()
    parts = train_test_split(
        digits.images, digits.target, test_size=0.3, stratify=digits.target, random_state=0
    )
    images, held_out_images, labels, held_out_labels = (torch.tensor(part) for part in parts)
    model = train(images.float(), labels)
    with torch.no_grad():
        logits = model(held_out_images.float())

    folder = Path(__file__).parent
    save_file(model.state_dict(), folder / "model.safetensors", {"trained_on": CREDIT})
    training = {"images": images.byte().contiguous(), "labels": labels.byte()}
    save_file(training, folder / "training.safetensors", {"credit": CREDIT})
    held_out = {
        "images": held_out_images.byte().contiguous(),
        "labels": held_out_labels.byte(),
        "pytorch_logits": logits,
    }
    save_file(held_out, folder / "held-out.safetensors", {"credit": CREDIT})
    right = int((logits.argmax(1) == held_out_labels).sum())
    print(f"{right} of {len(logits)} held-out digits are right")


if __name__ == "__main__":
    main()
