// Reads NCCL's log, which is the only place where it says what transports it has chosen.
#pragma once

// Has NCCL log to us, unless the user has asked for its log. Its warnings are passed on. Call it
// before any thread starts.
void nccl_log_divert(void);

// Starts to read. Call it before NCCL's first use.
void nccl_log_follow(void);
