// Unicode's Normalization Form C.
#pragma once

#include "worker/text/span.h"

// Appends the composed form of `text`.
void nfc_append(struct bytes *result, struct span text);
