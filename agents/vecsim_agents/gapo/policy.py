"""The actor of Algorithm 2 in Zhao et al., and a critic."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.distributions import Beta
from torch.nn.functional import softplus

from vecsim.control.offloading import LOCAL
from vecsim.envs.graph import TASK_FEATURES, Graph
from vecsim_agents.gapo.encoder import WIDTH, FlatEncoder, GraphEncoder, build_mlp

_RATIO_MARGIN = 1e-6  # a Beta's density is zero at 0 and 1
_GAIN = 10.0  # on the Beta heads' outputs, so that they can become sharp within one training


class Action(NamedTuple):
    target: Tensor
    share: Tensor  # lambda
    cpu_ratio: Tensor  # alpha


class PolicyOutput(NamedTuple):
    action: Action
    log_probability: Tensor
    target_probabilities: Tensor
    ratio_entropy: Tensor
    value: Tensor


class Policy(nn.Module):
    def __init__(self, encoder: str = "attention", partial: bool = True, nodes: int = 0) -> None:
        super().__init__()
        self.encoder = FlatEncoder(nodes) if encoder == "flat" else GraphEncoder(encoder)
        self.partial, context = partial, WIDTH + TASK_FEATURES
        self.query, self.critic = build_mlp(context, WIDTH), build_mlp(context + 2 * WIDTH, 1)
        self.share_head, self.ratio_head = build_mlp(context + WIDTH, 2), build_mlp(context + WIDTH + 1, 2)
        with torch.no_grad():
            for head in self.query, self.share_head, self.ratio_head:
                for parameter in head[-1].parameters():
                    parameter.mul_(0.05)
            list(self.ratio_head.parameters())[-1].add_(
                torch.tensor([0.8, -0.1])
            )  # start by asking for most of the CPU

    def forward(self, graph: Graph[Tensor], action: Action | None = None, *, greedy: bool = False) -> PolicyOutput:
        """Score a given action, or else draw one. A `greedy` draw takes the mode at each step."""
        candidates, rows = self.encoder(graph.nodes, graph.edges), torch.arange(len(graph.mask))
        context = torch.cat([candidates[:, LOCAL], graph.task], dim=-1)

        # Phase A: attention over the targets.
        scores = (candidates @ self.query(context)[..., None])[..., 0] / math.sqrt(WIDTH)
        log_probabilities = scores.masked_fill(~graph.mask.bool(), -math.inf).log_softmax(dim=-1)
        probabilities = log_probabilities.exp()
        target = (
            action.target
            if action
            else probabilities.argmax(dim=-1)
            if greedy
            else torch.multinomial(probabilities, 1)[:, 0]
        )
        is_remote = target != LOCAL

        # Phase B: the share, and then the CPU ratio given the share.
        target_context = torch.cat([context, candidates[rows, target]], dim=-1)
        is_split = is_remote & self.partial
        share, share_log, share_entropy = _sample_ratio(
            self.share_head(target_context), action and action.share, is_split, greedy
        )
        share = torch.where(is_split, share, is_remote.float())
        outputs = self.ratio_head(torch.cat([target_context, share[:, None]], dim=-1))
        cpu_ratio, ratio_log, ratio_entropy = _sample_ratio(outputs, action and action.cpu_ratio, is_remote, greedy)
        cpu_ratio = torch.where(is_remote, cpu_ratio, 1.0)

        expected_embedding = (probabilities.detach()[..., None] * candidates).sum(dim=1)
        value = self.critic(torch.cat([context, expected_embedding, candidates.mean(dim=1)], dim=-1))[:, 0]
        log_probability = log_probabilities[rows, target] + share_log + ratio_log
        return PolicyOutput(
            Action(target, share, cpu_ratio), log_probability, probabilities, share_entropy + ratio_entropy, value
        )


def _sample_ratio(
    outputs: Tensor, fixed_ratio: Tensor | None, is_drawn: Tensor, greedy: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """A ratio, its log-density and its entropy. Where none is drawn, the placeholder 0.5 keeps gradients finite."""
    a, b = softplus(_GAIN * outputs).unbind(dim=-1)
    if greedy:
        mode = (a + _RATIO_MARGIN) / (a + b + 2 * _RATIO_MARGIN)
        return mode, torch.zeros_like(mode), torch.zeros_like(mode)
    beta = Beta(a + 1, b + 1, validate_args=False)
    ratio = torch.where(
        is_drawn, beta.sample().clamp(_RATIO_MARGIN, 1 - _RATIO_MARGIN) if fixed_ratio is None else fixed_ratio, 0.5
    )
    return ratio, beta.log_prob(ratio) * is_drawn, beta.entropy() * is_drawn
