"""Trains a small PyTorch model to tell two rings of points apart. Each step is a run.

pip install '.[torch]'
profspec run --profile-config torch -o train.pspec examples/train_classifier.py
profspec report train.pspec
profspec explain train.pspec
"""

import torch

import profspec

STEPS, BATCH = 60, 256


def rings() -> tuple[torch.Tensor, torch.Tensor]:
    labels = torch.randint(2, (BATCH,))
    directions = torch.nn.functional.normalize(torch.randn(BATCH, 2))
    return directions * (1 + labels[:, None]) + 0.1 * torch.randn(BATCH, 2), labels


def main() -> None:
    torch.manual_seed(0)
    layers = torch.nn.Linear(2, 256), torch.nn.ReLU(), torch.nn.Linear(256, 256), torch.nn.ReLU()
    model = torch.nn.Sequential(*layers, torch.nn.Linear(256, 2))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for step in range(STEPS):
        with profspec.run("step", attributes={"step": step}):
            with profspec.op("data"):
                points, labels = rings()
            with profspec.op("forward"):
                loss = torch.nn.functional.cross_entropy(model(points), labels)
            with profspec.op("backward"):
                optimizer.zero_grad()
                loss.backward()
            with profspec.op("update"):
                optimizer.step()
    print(f"loss after {STEPS} steps: {loss.item():.4f}")


if __name__ == "__main__":
    main()
