// Private to this package: faults that tests ask for, by LOCKSTEP_FAULT=KIND:PATH, to see them
// caught. PATH is grpc, nccl, window or peer.
#pragma once

#include "collective/collective.h"

// Makes the top path faulty on the last rank. With `wrong` its partial sums count twice, so that
// all ranks agree on a wrong sum, and with `later` they do so once it is proved. With `lost` it
// takes no part in any sum or gather.
void fault_inject(struct collective *collective, bool is_proved);

// With `allowed` the path is tried whatever the policy says. With `unchecked` it is not even
// proved.
bool fault_skips_policy(enum path path);
bool fault_skips_proof(enum path path);
