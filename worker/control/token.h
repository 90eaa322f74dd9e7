// Secrets for groups that have not been given one.
#pragma once

#include "worker/base/error.h"

enum { TOKEN_BYTES = 33 };

// A fresh one, as text.
void token_make(char token[TOKEN_BYTES]);

// The one that this user's processes on this host share, and that no other user can read. It is
// made on first use.
bool token_of_user(char token[TOKEN_BYTES], struct error *error);
