"""Train a policy with Stable-Baselines3's PPO, and save its weights as plain arrays.

    pip install 'fogwalk[rl]' stable-baselines3
    python examples/train.py examples/trained.json
    fogwalk rank ./examples/trained.py:Trained

One small network scores every node, so the policy does not care how many there are.
"""

import argparse
import json
from pathlib import Path

import gymnasium
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.vec_env import DummyVecEnv
from torch import nn

from fogwalk.selection.observation import COLUMNS

#: The columns that mean the same in any world. The first says whether a row holds a node.
INPUTS = COLUMNS.index("deadline_time") + 1
HIDDEN = 8
ROWS = 48
GAMMA = 0.9
SHORT = {"periods": 8}
TIMED = {"periods": 1, "tasks_per_period": 0}
WORLDS = [
    SHORT,
    SHORT | {"set": {"walk.visible": 45, "walk.new": 24}},
    SHORT | {"set": {"access_points.slowdown": 5}},
    SHORT | {"set": {"switch_cost": "1 s"}},
    SHORT | {"set": {"task.deadline": "1 s", "devices.device.local": False}},
    SHORT | {"set": {"access_points.rate_from_signal": True, "task.input": "20 MB"}},
    {"periods": 3, "tasks_per_period": 20, "set": {"devices.device.count": 4}},
    TIMED | {"set": {"task.rate": "10/s", "walk.period": "20 s", "devices.device.local": False}},
]


class Scorer(nn.Module):
    latent_dim_pi, latent_dim_vf = ROWS, 32

    def __init__(self) -> None:
        super().__init__()
        self.score = nn.Sequential(
            nn.Linear(INPUTS, HIDDEN), nn.Tanh(), nn.Linear(HIDDEN, 1, bias=False)
        )
        # Hidden units saturate, and a long queue must still look worse than a short one.
        self.direct = nn.Linear(INPUTS, 1, bias=False)
        self.value = nn.Sequential(nn.Linear(INPUTS + 1, 32), nn.Tanh(), nn.Linear(32, 32))

    def forward(self, flat: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        return self.forward_actor(flat), self.forward_critic(flat)

    def forward_actor(self, flat: torch.Tensor) -> torch.Tensor:
        table = flat.view(len(flat), ROWS, -1)[..., :INPUTS]
        scores = self.score(table) + self.direct(table)
        return (4 * scores.squeeze(-1)).masked_fill(table[..., 0] == 0, -1e9)

    def forward_critic(self, flat: torch.Tensor) -> torch.Tensor:
        """It judges by the nodes that the policy is likely to choose."""
        table = flat.view(len(flat), ROWS, -1)
        chances = self.forward_actor(flat).detach().softmax(-1).unsqueeze(-1)
        likely = (chances * table).sum(1)
        return self.value(torch.cat([likely[:, :INPUTS], likely[:, -1:]], 1))


class NodePolicy(ActorCriticPolicy):
    def _build_mlp_extractor(self) -> None:
        self.mlp_extractor = Scorer()

    def _build(self, lr_schedule) -> None:
        super()._build(lr_schedule)
        # The scores are already the actions' logits.
        self.action_net = nn.Identity()


def make(number: int) -> gymnasium.Env:
    """Each environment has its own walk, and each episode its own nodes."""
    options = dict(WORLDS[number % len(WORLDS)])
    options["set"] = options.get("set", {}) | {"walk.seed": 1000 + number}
    env = gymnasium.make("fogwalk_emulator.gym:fogwalk/Select-v0", rows=ROWS, **options)
    # Each on its own scale, or the worlds with the longest delays would be all that counts.
    return gymnasium.wrappers.NormalizeReward(env, gamma=GAMMA)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("weights", type=Path, help="the JSON file to write")
    parser.add_argument("--steps", type=int, default=1_000_000)
    options = parser.parse_args()
    torch.set_num_threads(1)
    envs = DummyVecEnv([lambda number=number: make(number) for number in range(24)])
    model = PPO(
        NodePolicy,
        envs,
        learning_rate=lambda left: 0.01 * left,
        n_steps=128,
        batch_size=512,
        n_epochs=4,
        gamma=GAMMA,
        gae_lambda=0.9,
        policy_kwargs={"ortho_init": False},
        seed=1000,
    )
    model.learn(options.steps)
    scorer = model.policy.mlp_extractor
    weights, biases, outputs = (each.tolist() for each in scorer.score.parameters())
    direct = scorer.direct.weight[0].tolist()
    arrays = {"weights": weights, "biases": biases, "outputs": outputs[0], "direct": direct}
    rounded = json.loads(json.dumps(arrays), parse_float=lambda text: round(float(text), 4))
    options.weights.write_text(json.dumps(rounded) + "\n")


if __name__ == "__main__":
    main()
