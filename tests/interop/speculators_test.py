"""A draft head's logits equal those of `speculators`, fed by transformers, in every round."""

import json
import subprocess
import sys
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import torch
from speculators import SpeculatorModel, SpeculatorModelConfig
from speculators.convert.dflash.converter import DFlashConverter
from transformers import AutoModelForCausalLM

from tests.support import tensors
from tests.support.checkpoint import random_prompt, write_checkpoint
from tests.support.client import binary
from tests.support.draft_heads import DRAFT_IDS, VOCAB, write_head

LAYERS, DRAFTS, MAX_TOKENS = 8, 4, 28
TEMPERATURE = 6  # Noise that both models share has a random head be right more often than not.
TOLERANCE = 1e-4
# The others part from the first where a page ends, and within one. The last is too long for a step.
FIRST = random_prompt(40)
PROMPTS = [FIRST, FIRST[:32] + random_prompt(3), FIRST[:20] + random_prompt(70), [7]]
WINDOW = {
    "use_sliding_window": True,
    "sliding_window": 11,
    "layer_types": ["sliding_attention", "full_attention"],
}

torch.set_num_threads(1)  # More only wait for each other, at these sizes.


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_checkpoint(tmp_path_factory.mktemp("model"), num_hidden_layers=LAYERS)


@dataclass
class Round:
    text: list  # Up to the token last sampled.
    drafts: list
    logits: np.ndarray  # [draft, id]
    accepted: int


def run_rounds(model, head):
    """Those that the answer's end has not cut short."""
    program = Path(binary()).parent / "tests/rank/draft_driver"
    prompts = [",".join(map(str, prompt)) for prompt in PROMPTS]
    command = [program, model, head, *map(str, [DRAFTS, TEMPERATURE, MAX_TOKENS]), *prompts]
    output = subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=120).stdout
    lines = [json.loads(line) for line in output.splitlines()]
    answers = [line for line in lines if "answer" in line]
    assert [line["cached_tokens"] for line in answers] == [0, 32, 16, 0]
    by_round = defaultdict(list)
    for line in lines:
        if "anchor" in line:
            by_round[line["request"], line["anchor"]].append(line)
    rounds = []
    for (request, anchor), made in by_round.items():
        text = PROMPTS[request] + answers[request]["answer"]
        if anchor + DRAFTS + 1 < len(text):
            drafts = [line["id"] for line in made]
            accepted = np.cumprod(np.equal(drafts, text[anchor + 1 :][: len(drafts)])).sum()
            logits = np.array([line["logits"] for line in made])
            rounds.append(Round(text[: anchor + 1], drafts, logits, accepted))
    return rounds


class Oracle:
    """`speculators` only trains. Given a round's drafts to learn, it shows their logits."""

    def __init__(self, model, folder):
        self.target = AutoModelForCausalLM.from_pretrained(model)
        config = SpeculatorModelConfig.from_pretrained(folder)
        config.transformer_layer_config._attn_implementation = "eager"
        self.head = SpeculatorModel.from_pretrained(folder, config=config).eval()
        self.ids = DRAFT_IDS if self.head.use_draft_vocab else np.arange(VOCAB)

    @torch.no_grad()
    def logits(self, text, drafts):
        ids = torch.tensor([text + drafts + [0] * 2 * DRAFTS])
        states = self.target.model(ids, output_hidden_states=True).hidden_states
        features = torch.cat([states[i] for i in self.head.target_layer_ids], dim=-1)
        is_eagle = self.head.config.speculators_model_type == "eagle3"
        return (self._chain if is_eagle else self._block)(ids, features, len(text) - 1, len(drafts))

    def _chain(self, ids, features, anchor, count):
        steps = []
        with self.head.lm_head.register_forward_hook(lambda _, __, logits: steps.append(logits)):
            self.head(features[:, :-1], ids[:, 1:], torch.zeros_like(ids[:, 1:]), ttt_steps=count)
        return torch.stack([logits[0, anchor - 1] for logits in steps]).numpy()

    def _block(self, ids, features, anchor, count):
        seen = []

        def take_logits(logits, *_, **__):
            seen.append(logits)
            return 0, {}

        is_anchor = torch.arange(ids.shape[1])[None] == anchor
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(sys.modules[type(self.head).__module__], "compute_metrics", take_logits)
            self.head(
                hidden_states=features,
                input_ids=ids,
                loss_mask=is_anchor,
                verifier_last_hidden_states=features[..., : self.head.hidden_size],
                document_ids=torch.zeros_like(ids),
                max_anchors=1,
            )
        first_row = 0 if self.head.config.sample_from_anchor else 1
        return seen[0][0, first_row : first_row + count].numpy()


def largest_error(model, head, oracle):
    rounds = run_rounds(model, head)
    assert len(rounds) > 20 and max(len(each.drafts) for each in rounds) >= 3
    assert any(each.accepted == 0 for each in rounds)
    assert any(0 < each.accepted < len(each.drafts) for each in rounds)
    assert any(each.accepted == len(each.drafts) > 1 for each in rounds)
    errors = []
    for each in rounds:
        assert (np.delete(each.logits, oracle.ids, axis=1) < -1e20).all()
        errors.append(
            np.abs(each.logits[:, oracle.ids] - oracle.logits(each.text, each.drafts)).max()
        )
    print(f"{len(rounds)} rounds, largest error {np.max(errors):.1e}")
    return np.max(errors)


FEATURES = {"feature_layers": (1, 4, 6)}
HEADS = {
    "eagle3": ("eagle3", {"feature_layers": None}),
    "eagle3 with a normed residual": (
        "eagle3",
        {"feature_layers": (7, 0), "norm_before_residual": True, "draft_vocab_size": VOCAB},
    ),
    "eagle3.1": (
        "eagle3",
        FEATURES | {"fc_norm": True, "norm_output": True, "layer": {"model_type": "qwen3"}},
    ),
    "dflash": ("dflash", FEATURES),
    "dflash with a causal window": (
        "dflash",
        FEATURES | {"layer": WINDOW | {"model_type": "llama"}, "draft_vocab_size": len(DRAFT_IDS)},
    ),
    "dspark": ("dspark", FEATURES | {"block_size": DRAFTS}),
    "dspark with a window": (
        "dspark",
        FEATURES
        | {
            "layer": WINDOW,
            "sliding_window_non_causal": True,
            "sample_from_anchor": False,
            "draft_vocab_size": len(DRAFT_IDS),
        },
    ),
}


@pytest.mark.parametrize("name", HEADS)
def test_a_head_as_speculators_saves_it(name, model, tmp_path):
    kind, options = HEADS[name]
    oracle = Oracle(model, write_head(tmp_path / "written", model, kind, **options))
    oracle.head.save_pretrained(tmp_path / "saved")
    assert largest_error(model, tmp_path / "saved", oracle) < TOLERANCE


@pytest.mark.parametrize("name", ["eagle3", "dflash", "dspark"])
def test_a_head_as_its_makers_publish_it(name, model, tmp_path):
    kind, options = HEADS[name]
    head = write_head(tmp_path / "makers", model, kind, by_makers=True, **options)
    twin = tmp_path / "twin"
    embedding = tensors.load(model / "model.safetensors")["model.embed_tokens.weight"]
    borrowed = {"embed_tokens.weight": ("F32", embedding)}
    if kind == "dflash":
        DFlashConverter().convert(head, twin, str(model), validate=False)
    else:
        write_head(twin, model, kind, edit=lambda stored: stored.update(borrowed), **options)
    assert largest_error(model, head, Oracle(model, twin)) < TOLERANCE


@pytest.mark.parametrize("name", ["eagle3", "dflash", "dspark"])
def test_a_wrong_feature_layer_shows(name, model, tmp_path):
    kind, options = HEADS[name]
    right = write_head(tmp_path / "right", model, kind, **options | FEATURES)
    wrong = write_head(tmp_path / "wrong", model, kind, **options | {"feature_layers": (1, 5, 6)})
    assert largest_error(model, wrong, Oracle(model, right)) > 1000 * TOLERANCE
