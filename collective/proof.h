// Tries a path in the way that steps use it. A fabric can advertise peer access and still lose
// writes, and a library can read partial sums before they are written.
#pragma once

#include "collective/collective.h"

// A round of a proof that takes longer ends the process, and names the path and a likely cause.
enum { PROOF_DEADLINE_S = 20 };

// Whether the top path gives every rank the right sums and gathers, also from a graph if
// `uses_graphs`. `residual` has room for as many values as the partial sums, and is overwritten.
bool proof_run(struct collective *collective, void *residual, bool uses_graphs,
               struct error *why_not);

// The same for one sum of `count` values, on whichever path takes it.
bool proof_of_one_sum(struct collective *collective, void *residual, size_t count,
                      struct error *why_not);
