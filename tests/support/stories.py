"""Whether a group tells the published story of stories260K."""

import json

import numpy as np

from tests.support.program import public_data
from tests.support.reference import Reference

TOKEN_COUNT = 200
LIMITS = {"max_batch": 4, "kv_tokens": 2048}
# In 16 bits a near tie may go the other way, and the story with it.
MAX_SHORTFALL = 0.3


def tell_story(group):
    return group.client.generate([1], max_tokens=TOKEN_COUNT, temperature=0, ignore_eos=True).ids


def check_story(ids):
    """Returns its figures, as text."""
    model = public_data("stories260K")
    shortfall = Reference(model, np.float32).shortfalls([1], ids).max()
    published = json.loads((model / "expected.json").read_text())["greedy_ids"]
    same = next((i for i, token in enumerate(ids) if token != published[i]), len(ids))
    assert len(ids) == TOKEN_COUNT and shortfall <= MAX_SHORTFALL, (same, shortfall)
    return f"at most {shortfall:.4f} below the best logit, the first {same} tokens as published"
