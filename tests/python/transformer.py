"""A small transformer, and its batches."""

import torch
from torch import nn

VOCABULARY, LENGTH, WIDTH, HEADS, BATCH = 32, 8, 16, 2, 8


class Input(nn.Module):
    def __init__(self, sparse):
        super().__init__()
        self.tokens = nn.Embedding(VOCABULARY, WIDTH, sparse=sparse)
        self.positions = nn.Parameter(torch.randn(LENGTH, WIDTH))

    def forward(self, tokens):
        return self.tokens(tokens) + self.positions


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.first_norm, self.second_norm = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.qkv, self.mix = nn.Linear(WIDTH, 3 * WIDTH, bias=False), nn.Linear(WIDTH, WIDTH)
        self.up, self.down = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, x):
        q, k, v = self.qkv(self.first_norm(x)).unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        heads = nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.mix(heads.transpose(1, 2).flatten(2))
        return x + self.down(nn.functional.gelu(self.up(self.second_norm(x))))


def new_model(seed=0, sparse=False):
    torch.manual_seed(seed)
    return nn.Sequential(Input(sparse), Block(), Block(), nn.Linear(WIDTH, VOCABULARY))


def batches(seed, steps=10):
    generator = torch.Generator().manual_seed(seed)
    for _ in range(steps):
        tokens = torch.randint(VOCABULARY, (BATCH, LENGTH + 1), generator=generator)
        yield tokens[:, :-1].contiguous(), tokens[:, 1:].contiguous()


def loss_of(logits, targets):
    return nn.functional.cross_entropy(logits.flatten(0, 1).float(), targets.flatten())
