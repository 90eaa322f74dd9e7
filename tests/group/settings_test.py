"""What generation_config.json and tokenizer_config.json say is followed, or named in a warning."""

import json
import shutil

import pytest

from tests.support.client import END_OF_SEQUENCE, LENGTH, STOP
from tests.support.program import Group, lockstep, public_data

# The greedy story from id 1 begins 403, 407, 261, 378, and draws <s> as its 346th token.
STORY_TOKENS = 346
WITHOUT_407 = [403, 383, 286, 261, 376, 298]


def stories_with(folder, **changes):
    """A copy of stories260K, with keys added to the JSON files that `changes` names."""
    shutil.copytree(public_data("stories260K"), folder / "model", copy_function=shutil.copyfile)
    (folder / "model").chmod(0o755)
    for name, keys in changes.items():
        path = folder / "model" / f"{name}.json"
        path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | keys))
    return folder / "model"


def tell(group, max_tokens=360, **fields):
    return group.client.generate([1], temperature=0, max_tokens=max_tokens, **fields)


def warnings_of(model, *options):
    result = lockstep("generate", "--model", model, "--prompt", "a", "--max-tokens", 1, *options)
    assert result.returncode == 0, result.stderr
    return [line for line in result.stderr.splitlines() if "warning" in line.lower()]


@pytest.fixture(scope="module")
def stories():
    with Group(public_data("stories260K")) as group:
        yield group


@pytest.fixture(scope="module")
def story(stories):
    return tell(stories)


@pytest.mark.parametrize(
    "files",
    [
        {"tokenizer_config": {"eos_token": "<s>"}},
        {"tokenizer_config": {"eos_token": {"__type": "AddedToken", "content": "<s>"}}},
        {"special_tokens_map": {"eos_token": {"content": "<s>"}}},
    ],
)
def test_the_tokenizers_eos_token_ends_a_text(files, tmp_path):
    with Group(stories_with(tmp_path, **files)) as group:
        ended = tell(group)
        assert (len(ended.ids), ended.finish_reason) == (STORY_TOKENS, END_OF_SEQUENCE)
        assert tell(group, ignore_eos=True).finish_reason == LENGTH


def test_a_stop_string_matches_the_special_token_that_it_spells(stories, story):
    before = tell(stories, STORY_TOKENS - 1).text
    after = story.text.removeprefix(before)
    for stop, text, count in [
        ("<s>", before, STORY_TOKENS),
        (before[-3:] + "<s>", before[:-3], STORY_TOKENS),
        ("<s>" + after[:2], before, STORY_TOKENS + 1),
    ]:
        stopped = tell(stories, stop=[stop])
        assert (stopped.text, len(stopped.ids), stopped.finish_reason) == (text, count, STOP)


@pytest.mark.parametrize("stops", [["<s>#"], ["#<s>"], ["<"], ["<", "s>"]])
def test_a_special_token_that_ends_no_stop_string_adds_no_text(stops, stories, story):
    assert tell(stories, stop=stops).text == story.text
    assert story.text.startswith(tell(stories, STORY_TOKENS, stop=stops).text)


def test_min_tokens_exempts_the_text_of_byte_tokens_too(stories, story):
    assert stories.client.detokenize(story.ids[61:63]).startswith("\nL")
    assert len(tell(stories, 70, stop=["\nL"], min_tokens=62).ids) == 63
    for stop in ["\nL", "\n"]:
        passed = tell(stories, 70, stop=[stop], min_tokens=63)
        assert (passed.text, passed.finish_reason) == (tell(stories, 70).text, LENGTH)


@pytest.mark.parametrize(
    "files",
    [
        {"generation_config": {"suppress_tokens": [407, 99999]}},
        {"generation_config": {"bad_words_ids": [[407]]}},
        {"config": {"suppress_tokens": [407]}},
    ],
)
def test_suppressed_tokens_are_never_drawn(files, tmp_path):
    with Group(stories_with(tmp_path, **files), tp=2) as group:
        assert tell(group, 6).ids == WITHOUT_407
        assert tell(group, 6, logit_bias={407: 100}).ids == WITHOUT_407


@pytest.mark.parametrize("stops", [" girl", ["#", " girl"]])
def test_the_checkpoints_stop_strings_count_beside_the_requests(stops, tmp_path):
    with Group(stories_with(tmp_path, generation_config={"stop_strings": stops})) as group:
        assert tell(group, stop=["%"]).text == "Once upon a time, there was a little"
        assert tell(group, stop=[","]).text == "Once upon a time"
        assert tell(group, 20, ignore_eos=True).finish_reason == LENGTH


def test_vllm_takes_a_seed_of_minus_one_for_none(stories):
    generate = stories.client.method("vllm.grpc.engine.VllmEngine.Generate")

    def draw(seed):
        sampling = {"temperature": 1, "max_tokens": 60, "seed": seed}
        (reply,) = generate(tokenized={"input_ids": [1]}, sampling_params=sampling)
        return list(reply.complete.output_ids)

    assert draw(-1) != draw(-1)
    assert draw(-2) == draw(-2)


UNAPPLIED_GENERATION = {
    "no_repeat_ngram_size": 3,
    "num_beams": 4,
    "typical_p": 0.5,
    "max_new_tokens": 64,
    "max_length": 100,
    "begin_suppress_tokens": [403],
    "forced_bos_token_id": 0,
    "token_healing": True,
    "sequence_bias": [[[403], -5.0]],
    "presence_penalty": 1.5,
    "watermarking_config": {},
    "bad_words_ids": [[403, 407]],
    "suppress_tokens": ["upon"],
    "stop_strings": ["x" * 128],
}
UNAPPLIED_TOKENIZER = {
    "split_special_tokens": True,
    "add_bos_token": False,
    "add_eos_token": True,
    "add_prefix_space": False,
    "auto_map": {"AutoTokenizer": ["tokenization_own.Own", None]},
    "added_tokens_decoder": {"2": {"content": "</s>", "rstrip": True}},
}


def test_each_setting_that_is_not_applied_is_named_once(tmp_path):
    model = stories_with(
        tmp_path,
        generation_config=UNAPPLIED_GENERATION,
        tokenizer_config=UNAPPLIED_TOKENIZER | {"tokenizer_class": "LlamaTokenizer"},
    )
    named = [line.split(".json: ")[1].split()[0] for line in warnings_of(model, "--tp", 2)]
    assert sorted(named) == sorted(UNAPPLIED_GENERATION | UNAPPLIED_TOKENIZER)


def test_settings_that_change_nothing_get_no_warning(tmp_path):
    old_defaults = {"top_k": 50, "max_length": 20, "num_beams": 1, "typical_p": 1.0}
    neutral = {"bad_words_ids": None, "begin_suppress_tokens": [], "remove_invalid_values": False}
    agreeing = {"add_bos_token": True, "add_eos_token": False, "add_prefix_space": True}
    model = stories_with(
        tmp_path,
        config=old_defaults | neutral,
        tokenizer_config=agreeing | {"tokenizer_class": "LlamaTokenizer"},
    )
    assert warnings_of(model) == []


def test_what_cannot_be_used_does_not_keep_a_checkpoint_from_serving(tmp_path):
    model = stories_with(
        tmp_path, config={"temperature": 0.5}, tokenizer_config={"eos_token": "<|beyond|>"}
    )
    (model / "added_tokens.json").write_text("{")
    broken, temperature, eos = warnings_of(model)
    assert "added_tokens.json: invalid JSON" in broken
    assert "config.json: temperature is not applied" in temperature
    assert "eos_token has id 512, which the model lacks" in eos


@pytest.mark.parametrize(
    "files",
    [
        {"tokenizer_config": {"additional_special_tokens": ["<|im_end|>"]}},
        {"tokenizer_config": {"extra_special_tokens": {"turn_token": "<|im_end|>"}}},
        {"tokenizer_config": {"pad_token": "<|im_end|>"}},
        {"special_tokens_map": {"additional_special_tokens": [{"content": "<|im_end|>"}]}},
    ],
)
def test_a_token_that_is_only_named_is_special(files, tmp_path):
    model = stories_with(tmp_path, **files)
    tokenizer = json.loads((model / "tokenizer.json").read_text())
    vocabulary = tokenizer["model"]["vocab"]
    del vocabulary[next(token for token, index in vocabulary.items() if index == 511)]
    vocabulary["<|im_end|>"] = 511
    (model / "tokenizer.json").write_text(json.dumps(tokenizer))
    with Group(model) as group:
        assert group.client.tokenize("Hi<|im_end|>") == [320, 417, 511]
        assert tell(group, 2, logit_bias={511: 100}).text == ""


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("name", ["config.json", "tokenizer_config.json"])
def test_json_in_wide_characters_is_said_not_to_be_utf8(name, encoding, tmp_path):
    path = stories_with(tmp_path) / name
    path.write_text(path.read_text(), encoding=encoding)
    result = lockstep("generate", "--model", path.parent, "--prompt", "a")
    assert result.returncode == 2 and f"{name}: is not UTF-8" in result.stderr
