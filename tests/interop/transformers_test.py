"""Checkpoints that transformers writes, and a real one, give what they give in transformers."""

import json
import os
import re

import huggingface_hub
import numpy as np
import pytest
import torch
import transformers

from tests.support import tensors
from tests.support.adapters import ADAPTERS, MERGED, train
from tests.support.architectures import CASES
from tests.support.checkpoint import make_tokenizer, random_prompt, write_checkpoint
from tests.support.client import endless, values
from tests.support.families import FAMILIES, MIXTURES, load_peer, peer_scores, write_family
from tests.support.program import Group, lockstep
from tests.support.reference import Reference

TOLERANCE = 2e-4
MIXTURE_TP = dict(zip(MIXTURES, (8, 2, 1, 3, 1, 3), strict=True))


def our_scores(model, tp, **options):
    """Ids that were prefilled in chunks and then decoded, and the logprobs of all but the first."""
    prompt = random_prompt(75)
    with Group(model, tp=tp, max_batch=1, prefill_tokens=32, **options) as group:
        completion = group.client.run(
            endless(prompt, max_tokens=25, logprobs=True, prompt_logprobs=True)
        )
    return prompt + completion.ids, values(completion.prompt_logprobs + completion.logprobs)


@pytest.mark.parametrize("name", FAMILIES)
def test_each_family_agrees(name, tmp_path):
    family, model = FAMILIES[name], write_family(tmp_path, name)
    assert family.head_count % family.uneven_tp
    peer = load_peer(model)
    for tp in (1, family.uneven_tp):
        ids, scores = our_scores(model, tp, **family.options)
        error = np.abs(scores - peer_scores(peer, ids)).max()
        print(f"{name}, --tp {tp}: largest logprob error {error:.1e}")
        assert error < TOLERANCE

    # The comparison would notice a scaling that was ignored, or else a wrong theta.
    right = family.settings["rope_parameters"]
    theta = right["rope_theta"] * (2 if right["rope_type"] == "default" else 1)
    wrong = {"rope_parameters": right | {"rope_type": "default", "rope_theta": theta}}
    assert np.abs(scores - peer_scores(load_peer(model, **wrong), ids)).max() > 100 * TOLERANCE


def unstack_llama4(model):
    """As quantisers store Llama 4's experts. transformers does not write this form."""
    weights = tensors.load(model / "model.safetensors")
    for name in [name for name in weights if ".experts." in name]:
        path, parts = name.rsplit(".", 1)
        parts = parts.split("_")[:-1]
        for i, matrix in enumerate(weights.pop(name)):
            for part, rows in zip(parts, np.split(matrix.T, len(parts)), strict=True):
                weights[f"{path}.{i}.{part}_proj.weight"] = rows
    (model / "model.safetensors").unlink()  # transformers keeps it mapped.
    tensors.save(model / "model.safetensors", weights, "float32")


@pytest.mark.filterwarnings("ignore:Casting complex values")
@pytest.mark.parametrize("name", MIXTURES)
def test_each_mixture_of_experts_agrees(name, tmp_path):
    model = write_family(tmp_path, name)
    peer, is_llama4 = load_peer(model), MIXTURES[name].model_type == "llama4_text"
    names = tensors.load(model / "model.safetensors")
    assert any("experts.gate_up_proj" in key for key in names) == ("stacked" in name or is_llama4)
    for tp in (1, 2, 3, 8) if os.environ.get("LOCKSTEP_TEST_ALL_TP") else [MIXTURE_TP[name]]:
        ids, scores = our_scores(model, tp)
        error = np.abs(scores - peer_scores(peer, ids)).max()
        print(f"{name}, --tp {tp}: largest logprob error {error:.1e}")
        assert error < TOLERANCE
    if is_llama4:
        unstack_llama4(model)
        ids, scores = our_scores(model, 2)
        assert np.abs(scores - peer_scores(peer, ids)).max() < TOLERANCE


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", ADAPTERS)
def test_each_kind_of_adapter_agrees(name, tmp_path):
    family, vocab_size, settings = ADAPTERS[name]
    base, adapter = write_family(tmp_path / "base", family), tmp_path / "adapter"
    peer = train(base, vocab_size, settings)
    peer.save_pretrained(adapter)
    peer = peer.merge_and_unload() if name in MERGED else peer

    for ids, scores in (our_scores(adapter, 1), our_scores(base, 3, adapter=adapter)):
        error = np.abs(scores - peer_scores(peer, ids)).max()
        print(f"{name}: largest logprob error {error:.1e}")
        assert error < TOLERANCE
    assert np.abs(scores[:49] - peer_scores(load_peer(base), ids[:50])).max() > 100 * TOLERANCE


@pytest.mark.parametrize("case", CASES)
def test_the_numpy_reference_agrees(case, tmp_path):
    """The other tests compare the program with that reference."""
    model, ids = write_checkpoint(tmp_path, **CASES[case][1]), random_prompt(95)
    expected = peer_scores(load_peer(model), ids)
    assert Reference(model).score(ids) == pytest.approx(expected, abs=TOLERANCE)


def test_tokens_that_only_the_tokenizer_config_lists(tmp_path):
    model, text = write_checkpoint(tmp_path), "<think>the thing </think> a<|end|>"
    added = {
        "266": {"content": "<|end|>", "special": True},
        "264": {"content": "<think>", "normalized": False},
        "265": {"content": "</think>", "lstrip": True},
    }
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "added_tokens_decoder": added}
    (model / "tokenizer_config.json").write_text(json.dumps(config))
    expected = transformers.AutoTokenizer.from_pretrained(model)(text, add_special_tokens=False)
    assert {264, 265, 266} < set(expected.input_ids)
    ours = lockstep("tokenize", "--model", model, stdin=text)
    assert json.loads(ours.stdout) == expected.input_ids


@pytest.mark.parametrize(
    "files",
    [
        {
            "tokenizer_config": {
                "additional_special_tokens": ["<|a|>", "the"],
                "turn_token": "<|b|>",
                "pad_token": {"__type": "AddedToken", "content": "<|c|>", "lstrip": True},
                "eos_token": "<|d|>",
            }
        },
        {
            "tokenizer_config": {"eos_token": "<|a|>"},
            "special_tokens_map": {"eos_token": "<|d|>", "pad_token": {"content": "<|b|>"}},
            "added_tokens": {"<|c|>": 265, "<|b|>": 264},
        },
        {
            "tokenizer_config": {"added_tokens_decoder": {}, "extra_special_tokens": ["<|a|>"]},
            "special_tokens_map": {"eos_token": "<|d|>"},
        },
    ],
)
def test_tokens_that_are_only_named(files, tmp_path):
    model, text = write_checkpoint(tmp_path), "<|a|> other <|b|> <|c|>x<|d|>"
    files["tokenizer_config"]["tokenizer_class"] = "PreTrainedTokenizerFast"
    for name, keys in files.items():
        (model / f"{name}.json").write_text(json.dumps(keys))
    expected = transformers.AutoTokenizer.from_pretrained(model)(text, add_special_tokens=False)
    assert 264 in expected.input_ids
    ours = lockstep("tokenize", "--model", model, stdin=text)
    assert json.loads(ours.stdout) == expected.input_ids


# They change the speed, or what is returned beside the tokens; or act only with `num_beams` or on
# an encoder-decoder.
HARMLESS_KEYS = re.compile(
    r"(output|return|cache|compile|assistant|num_assistant|use|_)\w*|\w*_lookbehind|\w*_token_id"
    r"|max_cache_len|is_assistant|disable_compile|continuous_batching_config|prefill_chunk_size"
    r"|prompt_lookup_num_tokens|max_matching_ngram_size|speculation_type|low_memory"
    r"|renormalize_logits|early_stopping|length_penalty|diversity_penalty|num_beam_groups"
    r"|transformers_version"
)
SAMPLING_KEYS = {"do_sample", "temperature", "top_k", "top_p", "min_p", "repetition_penalty"}


def test_every_generation_setting_is_applied_or_named(tmp_path):
    keys = set(vars(transformers.GenerationConfig())) - SAMPLING_KEYS - {"suppress_tokens"}
    keys = {key for key in keys if key.startswith("forced") or not HARMLESS_KEYS.fullmatch(key)}
    model = write_checkpoint(tmp_path, generation_config=dict.fromkeys(keys, 7))
    result = lockstep("generate", "--model", model, "--prompt", "a", "--max-tokens", 1)
    assert result.returncode == 0 and "num_beams" in keys
    assert set(re.findall(r"generation_config.json: (\w+) is not applied", result.stderr)) == keys


def test_perplexity_is_that_of_transformers(model, tmp_path):
    text = "In 1969, the café in São Paulo served 1,200 cups a day.\n\n" * 4
    (tmp_path / "text").write_text(text, encoding="utf-8")
    ids = torch.tensor([make_tokenizer().encode(text).ids])
    expected = load_peer(model)(ids, labels=ids).loss.exp().item()
    options = ["--text", tmp_path / "text", "--device", "cpu", "--json"]
    ours = json.loads(lockstep("bench", "quality", "--model", model, *options).stdout)
    print(f"perplexity {ours['perplexity']}, and in transformers {expected}")
    assert ours["tokens"] == ids.shape[1] - 1
    assert ours["perplexity"] == pytest.approx(expected, rel=1e-4)


def test_a_real_model_gives_the_same_greedy_text(real_model):
    """The program gets the model's name, and finds it in the cache that huggingface_hub filled."""
    tokenizer, peer = transformers.AutoTokenizer.from_pretrained(real_model), load_peer(real_model)
    chat = [{"role": "user", "content": "What is the capital of France?"}]
    prompts = [
        tokenizer.apply_chat_template(chat, tokenize=False, add_generation_prompt=True),
        "In 1969, a café in São Paulo",
    ]
    expected = []
    for prompt in prompts:
        inputs = tokenizer(prompt, return_tensors="pt")
        output = peer.generate(**inputs, do_sample=False, max_new_tokens=24)
        ids = output[0, inputs.input_ids.shape[1] :].tolist()
        expected.append((ids, tokenizer.decode(ids, skip_special_tokens=True)))
    assert "Paris" in expected[0][1]

    for tp in (1, 2):
        with Group(real_model, tp=tp, max_batch=2, max_context=256) as group:
            answers = [group.client.generate(p, max_tokens=24, temperature=0) for p in prompts]
        assert [(answer.ids, answer.text) for answer in answers] == expected


def test_all_of_a_real_models_projections_pack_and_change_no_bit(real_model):
    def run(packing):
        with Group(real_model, max_batch=1, max_context=64, pack_weights=packing) as group:
            reply = group.client.generate("In 1969, a café", max_tokens=1, prompt_logprobs=True)
            return values(reply.prompt_logprobs), group.log()

    packed, log = run("on")
    # Four in each of 30 layers, and the tied head.
    assert "packed 121 matrices without loss, and left 0 plain" in log
    assert packed == run("off")[0]


def test_transformers_reads_a_cache_that_the_program_filled(real_model, tmp_path):
    text, online = "Hello, wörld 123", {"HF_HUB_OFFLINE": None, "HF_HUB_CACHE": str(tmp_path)}
    if huggingface_hub.is_offline_mode():
        pytest.skip("HF_HUB_OFFLINE is set")
    ours = lockstep("tokenize", "--model", real_model, stdin=text, environment=online)
    assert ours.returncode == 0, ours.stderr
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(
        real_model, cache_dir=tmp_path, local_files_only=True
    )
    assert json.loads(ours.stdout) == tokenizer(text, add_special_tokens=False).input_ids
