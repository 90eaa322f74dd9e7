"""Seeded texts in many scripts, and small tokenizers of every supported kind, trained on them."""

import json
import random
import unicodedata

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, processors, trainers
from tokenizers import normalizers as norm
from tokenizers import pre_tokenizers as pre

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
NO_EMOJI_BYTES = range(0xF0)  # So that byte fallback meets unknown characters too.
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


def train(model=None, vocab_size=1000, fallback_bytes=NO_EMOJI_BYTES, **components):
    """The bytes of a tokenizer.json."""
    tokenizer = Tokenizer(models.BPE(**(model or {})))
    for name, component in components.items():
        setattr(tokenizer, name, component)
    trainer = trainers.BpeTrainer(
        vocab_size=vocab_size,
        limit_alphabet=min(vocab_size // 2, 256),
        special_tokens=["<unk>", "<s>"],
        show_progress=False,
    )
    tokenizer.train_from_iterator(random_texts(500), trainer)
    file = json.loads(tokenizer.to_str())
    if file["model"]["byte_fallback"]:
        vocabulary = file["model"]["vocab"]
        for byte in fallback_bytes:
            vocabulary.setdefault(f"<0x{byte:02X}>", len(vocabulary))
    tokenizer = Tokenizer.from_str(json.dumps(file))
    tokenizer.add_tokens(ADDED_TOKENS)
    ends = [(token, tokenizer.token_to_id(token)) for token in ("<s>", "</s>")]
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A </s>", special_tokens=ends)
    return tokenizer.to_str().encode()
