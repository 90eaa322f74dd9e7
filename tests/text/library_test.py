"""Compares the tokenizer and the detokenizer with the `tokenizers` library.

LOCKSTEP_TOKENIZER_STRINGS sets the number of random strings for each tokenizer.
"""

import json
import lzma
import os
import random
import re
import subprocess
import time
import unicodedata
from pathlib import Path

import pytest
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, processors, trainers
from tokenizers import normalizers as norm
from tokenizers import pre_tokenizers as pre

STRING_COUNT = int(os.environ.get("LOCKSTEP_TOKENIZER_STRINGS", "2000"))
WITH_VECTORS = ["llama-2", "llama-3", "qwen2"]
PUBLIC = [*WITH_VECTORS, "tinyllama-v5", "stories260K"]

BLOCKS = [
    (0x0000, 0x007F),  # ASCII with its controls
    (0x0080, 0x024F),  # Latin
    (0x0300, 0x036F),  # combining marks
    (0x0370, 0x052F),  # Greek, Cyrillic
    (0x0590, 0x06FF),  # Hebrew, Arabic
    (0x0900, 0x097F),  # Devanagari
    (0x0E00, 0x0E7F),  # Thai
    (0x0F00, 0x0FFF),  # Tibetan
    (0x1100, 0x11FF),  # Hangul jamo
    (0x1E00, 0x1FFF),  # Latin and Greek with marks
    (0x2000, 0x25FF),  # punctuation, numerals, symbols
    (0x3000, 0x30FF),  # kana
    (0x4E00, 0x9FFF),  # Han
    (0xAC00, 0xD7A3),  # Hangul
    (0xF900, 0xFFFD),  # compatibility forms
    (0x1D400, 0x1D7FF),  # mathematical letters and digits
    (0x1F300, 0x1F64F),  # emoji
]
# Unassigned code points are left out: the two sides know different versions of Unicode.
ALPHABETS = [
    [chr(c) for c in range(first, last + 1) if unicodedata.category(chr(c)) != "Cn"]
    for first, last in BLOCKS
]
SPACES = "    \t\n\n\r\x0b\x0c\x1c\x85\xa0\u1680\u180e\u2003\u200b\u2028\u2029\u3000\ufeff▁"
WORDS = (
    "the The THE and once upon a time token izer HTTPServer camelCase snake_case naïve Straße "
    "'s 'S 'ſ 't 're 'VE 'm 'll 'd , . ... !? -- /* */ :// ( ) < > <0x41> "
    "привет 你好 世界 こんにちは 한국어 가\u11a7 e\u0301\u0323 👩\u200d👩\u200d👧 🇫🇷 ❤\ufe0f 👍🏽"
)


def random_piece(rng, added):
    kind = rng.random()
    if kind < 0.3:
        return rng.choice(["", " "]) + rng.choice(WORDS.split())
    if kind < 0.5:
        return "".join(rng.choices(SPACES, k=rng.randint(1, 4)))
    if kind < 0.55:
        return rng.choice(" \n\t=a0") * rng.randint(2, 40)
    if kind < 0.65:
        return "".join(rng.choices("0123456789٣५²½Ⅷ", k=rng.randint(1, 8)))
    if kind < 0.75 and added:
        token = rng.choice(added)
        return token if rng.random() < 0.8 else token[:-1]
    return "".join(rng.choices(rng.choice(ALPHABETS), k=rng.randint(1, 6)))


def random_texts(count, added=()):
    rng = random.Random(1)
    return [
        "".join(random_piece(rng, added) for _ in range(rng.randint(0, 12))) for _ in range(count)
    ]


# Small tokenizers, trained here, with the components of the families that have no public data.
NEMO_REGEX = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+"
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*"
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
BEHAVIORS = ["isolated", "removed", "contiguous", "merged_with_previous", "merged_with_next"]
ADDED_TOKENS = [
    AddedToken("<s>", special=True),
    AddedToken("</s>", special=True, rstrip=True),
    AddedToken("<mask>", special=True, lstrip=True),
    AddedToken("<|end|>", normalized=False, lstrip=True, rstrip=True),
    AddedToken("<|end|>!", normalized=False),
    AddedToken("once", normalized=False, single_word=True),
    AddedToken("upon a", normalized=True),
    AddedToken("e\u0301é", normalized=True, rstrip=True),
    AddedToken("▁<PRE>", special=True),
]


def byte_level(*steps, normalizer=None, add_prefix_space=False, use_regex=False):
    spell = pre.ByteLevel(add_prefix_space=add_prefix_space, use_regex=use_regex)
    return {
        "normalizer": normalizer,
        "pre_tokenizer": pre.Sequence([*steps, spell]),
        "decoder": decoders.ByteLevel(),
    }


def sentencepiece(normalizer=None, pre_tokenizer=None, strip=1):
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    return {
        "model": {"unk_token": "<unk>", "byte_fallback": True, "fuse_unk": True},
        "normalizer": normalizer,
        "pre_tokenizer": pre_tokenizer,
        "decoder": decoders.Sequence([*steps, decoders.Strip(" ", left=strip)]),
    }


SMALL = {
    "smollm2": byte_level(pre.Digits(individual_digits=True), use_regex=True),
    "nemo": byte_level(pre.Split(Regex(NEMO_REGEX), "isolated"))
    | {"model": {"ignore_merges": True}},
    "nfc-prefix-space": byte_level(
        pre.Digits(), normalizer=norm.NFC(), add_prefix_space=True, use_regex=True
    ),
    "empty-matches": byte_level(pre.Split(Regex(r"\d*|x"), "merged_with_next")),
    "codellama": sentencepiece(norm.Sequence([norm.Prepend("▁"), norm.Replace(" ", "▁")])),
    "yi": sentencepiece(norm.Replace(" ", "▁"), strip=0),
    "mistral": sentencepiece(None, pre.Metaspace(prepend_scheme="first", split=False)),
    "split-then-first": sentencepiece(
        None, pre.Sequence([pre.Split("\n", "removed"), pre.Metaspace(prepend_scheme="first")]), 2
    ),
    "metaspace-decoder": {
        "model": {"unk_token": "<unk>", "fuse_unk": True},
        "pre_tokenizer": pre.Metaspace(),
        "decoder": decoders.Metaspace(),
    },
    "no-decoder": {
        "model": {"unk_token": "<unk>"},
        "pre_tokenizer": pre.Metaspace(prepend_scheme="never"),
    },
    **{
        f"{behavior}-{invert}": byte_level(pre.Split(Regex(r"\s|\d+"), behavior, invert))
        for behavior in BEHAVIORS
        for invert in (False, True)
    },
}


def train(model=None, **components):
    tokenizer = Tokenizer(models.BPE(**(model or {})))
    for name, component in components.items():
        setattr(tokenizer, name, component)
    trainer = trainers.BpeTrainer(
        vocab_size=1000, limit_alphabet=256, special_tokens=["<unk>", "<s>"], show_progress=False
    )
    tokenizer.train_from_iterator(random_texts(500), trainer)
    file = json.loads(tokenizer.to_str())
    if file["model"]["byte_fallback"]:
        vocabulary = file["model"]["vocab"]
        for byte in range(0xF0):  # Without the rest, emoji are unknown.
            vocabulary.setdefault(f"<0x{byte:02X}>", len(vocabulary))
    tokenizer = Tokenizer.from_str(json.dumps(file))
    tokenizer.add_tokens(ADDED_TOKENS)
    ends = [(token, tokenizer.token_to_id(token)) for token in ("<s>", "</s>")]
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A </s>", special_tokens=ends)
    return tokenizer.to_str().encode()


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
    """Equal, but that the library also wipes the whole characters that open a bad run of bytes."""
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
    has_byte_fallback = pair.library.model.byte_fallback
    for request, text in zip(requests, pair.streamed_texts(requests), strict=True):
        expected = pair.library_text(**request)
        if has_byte_fallback and "�" in expected:
            assert is_wiped_form(expected, text), request
        else:
            assert text == expected, request


def is_wiped_form(expected, text):
    """Whether `expected` is `text`, with any of its characters as one U+FFFD a byte."""
    wiped = "".join(f"(?:{re.escape(c)}|�{{{len(c.encode())}}})" for c in text)
    return "�" in text and re.fullmatch("�{0,2}" + wiped, expected)  # Spaces that were stripped.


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
