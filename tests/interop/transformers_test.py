"""transformers reads each kind of checkpoint as the program and the numpy reference do."""

import pytest

from tests.support.architectures import CASES
from tests.support.checkpoint import random_prompt, write_checkpoint
from tests.support.client import endless, values
from tests.support.program import Group
from tests.support.reference import Reference

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

TOLERANCE = 2e-4


def load(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)


@pytest.mark.parametrize("case", CASES)
def test_logprobs_agree(case, tmp_path):
    tp, changes = CASES[case]
    ours = write_checkpoint(tmp_path / "ours", **changes)
    peer, resaved = load(ours), tmp_path / "resaved"
    peer.save_pretrained(resaved)
    (resaved / "tokenizer.json").symlink_to(ours / "tokenizer.json")

    prompt = random_prompt(75)
    with Group(resaved, tp=tp, max_batch=1) as group:
        completion = group.client.run(
            endless(prompt, max_tokens=20, logprobs=True, prompt_logprobs=True)
        )
    ids = prompt + completion.ids
    with torch.no_grad():
        logprobs = peer(torch.tensor([ids[:-1]])).logits[0].log_softmax(-1)
    expected = pytest.approx(logprobs[range(len(ids) - 1), ids[1:]].tolist(), abs=TOLERANCE)
    assert values(completion.prompt_logprobs + completion.logprobs) == expected
    assert Reference(ours).score(ids).tolist() == expected
