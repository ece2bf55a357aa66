"""A small convolutional network, trained on one CPU thread as a baseline."""

from itertools import islice

import numpy as np
import torch
from common import time_cpu
from torch import nn
from torch.nn import functional

BATCH_SIZE = 128
N_EPOCHS = 10
STEP_COUNT_RANGE = (1200, 6000)
N_WARM_UP_STEPS = 5
N_TIMED_STEPS = 40
N_TIMED_PREDICTIONS = 2048


def build_network(n_channels, n_classes):
    blocks = [
        layer
        for in_channels, out_channels in [(n_channels, 32), (32, 64), (64, 128)]
        for layer in (
            nn.Conv2d(in_channels, out_channels, 3, padding=1),
            nn.BatchNorm2d(out_channels),
            nn.ReLU(),
            nn.MaxPool2d(2),
        )
    ]
    head = nn.Flatten(), nn.Linear(128 * 16, 256), nn.ReLU(), nn.Dropout(0.2), nn.Linear(256, n_classes)
    return nn.Sequential(*blocks, nn.AdaptiveAvgPool2d(4), *head).to(memory_format=torch.channels_last)


def augment_images(images):
    """Apply a random affine transform and a smooth random displacement field to each image."""
    affine_matrices = torch.eye(2, 3) + 0.07 * torch.randn(len(images), 2, 3)
    displacements = functional.interpolate(
        0.03 * torch.randn(len(images), 2, 4, 4), images.shape[2:], mode="bilinear"
    )
    grid = functional.affine_grid(affine_matrices, images.shape, align_corners=False) + displacements.permute(
        0, 2, 3, 1
    )
    return functional.grid_sample(images, grid, padding_mode="border", align_corners=False)


def to_tensor(images):
    return torch.from_numpy(images.reshape(*images.shape[:3], -1)).permute(0, 3, 1, 2) / 127.5 - 1


def count_steps(n_samples):
    return int(np.clip(N_EPOCHS * n_samples / BATCH_SIZE, *STEP_COUNT_RANGE))


def make_autocast():
    # A processor without bfloat16 instructions is faster in float32.
    return torch.autocast("cpu", torch.bfloat16, enabled=torch.cpu._is_avx512_bf16_supported())


def train_network(X, y):
    """Yield the network after each training step."""
    torch.set_num_threads(1)
    torch.manual_seed(0)
    model = build_network(to_tensor(X[:1]).shape[1], int(y.max()) + 1)
    n_steps = count_steps(len(y))
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, total_steps=n_steps)
    rng = np.random.default_rng(0)
    order = np.concatenate([rng.permutation(len(y)) for _ in range(1 + n_steps * BATCH_SIZE // len(y))])
    for rows in order[: n_steps * BATCH_SIZE].reshape(n_steps, BATCH_SIZE):
        images = augment_images(to_tensor(X[rows])).contiguous(memory_format=torch.channels_last)
        with make_autocast():
            loss = functional.cross_entropy(model(images), torch.from_numpy(y[rows]), label_smoothing=0.1)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        yield model


def predict_labels(model, X):
    model.eval()
    with torch.inference_mode(), make_autocast():
        batches = np.array_split(X, 1 + len(X) // BATCH_SIZE)
        return torch.cat([model(to_tensor(batch)).argmax(dim=1) for batch in batches]).numpy()


def estimate_seconds(X, y, X_test):
    """Return the CPU seconds to fit and predict, extrapolated from the first steps and predictions."""
    steps = train_network(X, y)
    *_, model = islice(steps, N_WARM_UP_STEPS)
    step_seconds = time_cpu(list, islice(steps, N_TIMED_STEPS))[0] / N_TIMED_STEPS
    predict_seconds, labels = time_cpu(predict_labels, model, X_test[:N_TIMED_PREDICTIONS])
    return step_seconds * count_steps(len(y)) + predict_seconds * len(X_test) / len(labels)
