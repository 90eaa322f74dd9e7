"""Compares the tokenizer and the detokenizer with the `tokenizers` library.

LOCKSTEP_TOKENIZER_STRINGS sets the number of random strings for each tokenizer.
"""

import itertools
import json
import lzma
import os
import random
import subprocess
import time
from pathlib import Path

import pytest
from tokenizers import Tokenizer, decoders, models
from tokenizers import normalizers as norm

from tests.support.texts import SMALL, random_texts, train

STRING_COUNT = int(os.environ.get("LOCKSTEP_TOKENIZER_STRINGS", "2000"))
WITH_VECTORS = ["llama-2", "llama-3", "qwen2"]
PUBLIC = [*WITH_VECTORS, "tinyllama-v5", "stories260K"]


def public_data():
    if "LOCKSTEP_TEST_DATA" not in os.environ:
        pytest.skip("LOCKSTEP_TEST_DATA does not name the folder of public tokenizers")
    return Path(os.environ["LOCKSTEP_TEST_DATA"])


def tokenizer_file(name):
    if name in SMALL:
        return train(**SMALL[name])
    if name == "stories260K":
        return (public_data() / name / "tokenizer.json").read_bytes()
    return lzma.decompress((public_data() / "tokenizers" / name / "tokenizer.json.xz").read_bytes())


class Pair:
    """One tokenizer.json, loaded by the library and by Lockstep."""

    def __init__(self, folder):
        self.folder = folder
        self.library = Tokenizer.from_file(str(folder / "tokenizer.json"))
        added = self.library.get_added_tokens_decoder()
        self.texts = random_texts(STRING_COUNT, sorted(token.content for token in added.values()))
        normalizer = self.library.normalizer or norm.Sequence([])
        self.respelled = {
            i
            for i, token in added.items()
            if token.normalized and normalizer.normalize_str(token.content) != token.content
        }

    def ask(self, requests):
        driver = Path(os.environ["LOCKSTEP_BINARY"]).parent / "tests/text/tokenizer_driver"
        lines = "".join(json.dumps(request) + "\n" for request in requests).encode()
        done = subprocess.run(
            [driver, self.folder], input=lines, stdout=subprocess.PIPE, check=True, timeout=600
        )
        return [json.loads(line) for line in done.stdout.splitlines()]

    def library_ids(self, text, special=False):
        return self.library.encode(text, add_special_tokens=special).ids

    def library_text(self, ids, special):
        return self.library.decode(ids, skip_special_tokens=not special)

    def decodable(self, ids):
        """Without the added tokens that the normalizer changes, on which releases disagree."""
        return [i for i in ids if i not in self.respelled]

    def streamed_texts(self, requests):
        return ["".join(answer["pieces"]) for answer in self.ask(requests)]


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    pairs = {}

    def load_pair(name):
        if name not in pairs:
            folder = tmp_path_factory.mktemp(name)
            (folder / "tokenizer.json").write_bytes(tokenizer_file(name))
            pairs[name] = Pair(folder)
        return pairs[name]

    return load_pair


every_tokenizer = pytest.mark.parametrize("name", [*PUBLIC, *SMALL])


@pytest.mark.parametrize("name", WITH_VECTORS)
def test_published_vectors(load, name):
    lines = (public_data() / "tokenizers" / name / "vectors.jsonl").read_bytes().splitlines()
    vectors = [json.loads(line) for line in lines]
    answers = load(name).ask({"text": vector["text"]} for vector in vectors)
    assert vectors
    assert [answer["ids"] for answer in answers] == [vector["ids"] for vector in vectors]


@every_tokenizer
def test_encoding(load, name):
    pair = load(name)
    bos = pair.library_ids("", special=True)[:1]
    requests = [{"text": text, "special": i % 2 == 0} for i, text in enumerate(pair.texts)]
    for request, answer in zip(requests, pair.ask(requests), strict=True):
        expected = pair.library_ids(**request)
        if request["special"] and bos and expected[:2] == 2 * bos:
            del expected[0]
        assert answer["ids"] == expected, ascii(request)


@every_tokenizer
def test_a_long_word_is_cut_only_where_nothing_merges(load, name):
    pair = load(name)
    whole = "".join(random_texts(500))
    texts = [whole, "".join(whole.split()), "".join(filter(str.isalpha, whole))]
    answers = pair.ask({"text": text} for text in texts)
    assert [answer["ids"] for answer in answers] == list(map(pair.library_ids, texts))


def finished_text(pair, ids, special):
    """The library's text for `ids`, up to a character that their end divides."""
    text = pair.library_text(ids, special)
    while text.endswith("�") and pair.library.model.byte_fallback:
        ids = ids[:-1]
        text = pair.library_text(ids, special)
    return text.removesuffix("�")


@every_tokenizer
def test_decoding_reads_on_from_any_prompt(load, name):
    pair = load(name)
    rng = random.Random(2)
    requests, wholes = [], []
    for text in pair.texts:
        special = rng.random() < 0.5
        ids = pair.decodable(pair.library_ids(text, special=True))
        whole = pair.library_text(ids, special)
        cut = 0 if "�" in whole else rng.randint(0, len(ids))
        requests.append({"prompt": ids[:cut], "ids": ids[cut:], "special": special})
        wholes.append(whole)
    for request, text, whole in zip(requests, pair.streamed_texts(requests), wholes, strict=True):
        assert finished_text(pair, request["prompt"], request["special"]) + text == whole, request


@every_tokenizer
def test_decoding_of_random_ids(load, name):
    pair = load(name)
    rng = random.Random(3)
    limits = [300, pair.library.get_vocab_size() + 20]  # Mostly single bytes; any id, or none.
    requests = [
        {
            "ids": pair.decodable(rng.randrange(rng.choice(limits)) for _ in range(i % 12)),
            "special": rng.random() < 0.5,
        }
        for i in range(STRING_COUNT)
    ]
    for request, text in zip(requests, pair.streamed_texts(requests), strict=True):
        assert text == pair.library_text(**request), request


STEPS = {
    "bytes": decoders.ByteFallback(),
    "level": decoders.ByteLevel(),
    "fuse": decoders.Fuse(),
    "strip": decoders.Strip(" ", left=1),
    "replace": decoders.Replace("▁", " "),
    "metaspace": decoders.Metaspace(),
    "never": decoders.Metaspace(prepend_scheme="never"),
}


@pytest.mark.parametrize(
    "order",
    [
        "bytes metaspace",
        "metaspace bytes",
        "bytes never fuse strip",
        "bytes replace fuse strip",
        "bytes fuse replace strip",
        "bytes fuse metaspace",
        "level replace",
    ],
)
def test_marks_are_replaced_at_any_step_of_a_decoder(order, tmp_path):
    words = ["▁a", "b▁", "▁▁", "c"]
    spellings = ["<0xE2>", "<0x96>", "<0x81>", "<0x20>", "â", "ĸ", "ģ"]
    tokenizer = Tokenizer(models.BPE({token: i for i, token in enumerate(words + spellings)}, []))
    tokenizer.decoder = decoders.Sequence([STEPS[step] for step in order.split()])
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    parts = [[0], [1], [2], [3], [4], [7], [4, 5, 6], [8, 9, 10]]  # The last two spell the mark.
    texts = [a + b + c for a, b, c in itertools.product(parts, repeat=3)]
    streamed = Pair(tmp_path).streamed_texts({"ids": ids} for ids in texts)
    assert streamed == tokenizer.decode_batch(texts)


MEGABYTE = 1 << 20
TIMING_NOISE = 1.5
LONG_TEXTS = {
    "mixed": lambda: "".join(random_texts(15000)),
    "letters": lambda: "".join(random.Random(4).choices("etaoinshr", k=MEGABYTE)),
    "spaces": lambda: " " * MEGABYTE + "a",
    "marks": lambda: "a" + "\u0301\u0323" * (MEGABYTE // 4),
}


@pytest.mark.parametrize(
    ("name", "kind"),
    [("llama-2", "letters"), ("llama-3", "mixed"), ("nemo", "spaces"), ("qwen2", "marks")],
)
def test_a_megabyte_keeps_pace_with_the_library(load, name, kind):
    pair, text = load(name), LONG_TEXTS[kind]()
    start = time.process_time()
    expected = pair.library_ids(text)
    library_cpu_s = time.process_time() - start
    answers = pair.ask(2 * [{"text": text}])
    assert answers[0]["ids"] == expected
    assert min(answer["cpu_s"] for answer in answers) < TIMING_NOISE * library_cpu_s
