"""Embedding the graph of a vehicle and its targets. No weight belongs to one node, so any graph will do."""

import math

import torch
from torch import Tensor, nn

from vecsim.envs.graph import EDGE_FEATURES, NODE_FEATURES

WIDTH, HEADS, LAYERS = 32, 2, 2


def build_mlp(inputs: int, outputs: int, hidden: int = 2 * WIDTH) -> nn.Sequential:
    """Return a perceptron with one hidden ReLU layer of `hidden` units."""
    return nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, outputs))


class _Layer(nn.Module):
    """An edge's features bias the attention, and are part of the message, so that a node receives each link's load."""

    def __init__(self, encoder: str) -> None:
        super().__init__()
        self.encoder, self.norm = encoder, nn.LayerNorm(WIDTH)
        self.project = nn.Linear(WIDTH, 3 * WIDTH if encoder == "attention" else WIDTH)
        self.bias = nn.Linear(EDGE_FEATURES, HEADS)
        self.update = build_mlp(2 * WIDTH + HEADS * EDGE_FEATURES, WIDTH)

    def forward(self, nodes: Tensor, edges: Tensor, attention_mask: Tensor) -> Tensor:
        batch, count, _ = nodes.shape
        normalized = self.norm(nodes)
        *queries_and_keys, values = (
            self.project(normalized).view(batch, count, -1, HEADS, WIDTH // HEADS).permute(2, 0, 3, 1, 4)
        )
        scores = attention_mask.expand(-1, HEADS, -1, -1)
        if queries_and_keys:
            queries, keys = queries_and_keys
            scores = scores + queries @ keys.mT / math.sqrt(WIDTH // HEADS) + self.bias(edges).permute(0, 3, 1, 2)
        weights = scores.softmax(dim=-1)
        messages = (weights @ values).transpose(1, 2).flatten(2), (weights.transpose(1, 2) @ edges).flatten(2)
        return nodes + self.update(torch.cat([normalized, *messages], dim=-1))


class GraphEncoder(nn.Module):
    """Message passing over the graph. `encoder` is `attention`, `mean`, or `none` for no messages between nodes."""

    def __init__(self, encoder: str) -> None:
        super().__init__()
        self.is_self_only, self.embed = encoder == "none", build_mlp(NODE_FEATURES, WIDTH)
        self.layers = nn.ModuleList(_Layer(encoder) for _ in range(LAYERS))

    def forward(self, nodes: Tensor, edges: Tensor) -> Tensor:
        is_linked = edges[..., : 1 if self.is_self_only else 3].sum(dim=-1) > 0
        attention_mask, embedded = torch.where(is_linked, 0.0, -math.inf)[:, None], self.embed(nodes)
        for layer in self.layers:
            embedded = layer(embedded, edges, attention_mask)
        return embedded


class FlatEncoder(nn.Module):
    """One MLP over all nodes' features in a row. It fits only networks of one size."""

    def __init__(self, nodes: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            build_mlp(nodes * NODE_FEATURES, 4 * WIDTH, 4 * WIDTH), nn.ReLU(), nn.Linear(4 * WIDTH, nodes * WIDTH)
        )

    def forward(self, nodes: Tensor, edges: Tensor) -> Tensor:
        return self.layers(nodes.flatten(1)).view(len(nodes), -1, WIDTH)
