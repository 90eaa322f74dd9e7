// Byte-level BPE's way to write any byte as one visible character: printable Latin-1 stands for
// itself, and the 68 other bytes, in order, become U+0100 and up.
#pragma once

#include "worker/text/span.h"

// Appends the characters that stand for the bytes of `text`.
void byte_alphabet_encode(struct bytes *result, struct span text);

// Appends the bytes that `token` stands for. One with a character from outside the alphabet, as an
// added token may have, stands for itself.
void byte_alphabet_decode(struct bytes *result, struct span token);
