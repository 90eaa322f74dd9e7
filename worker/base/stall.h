// Notices that the whole process has stood still: stopped, frozen, or starved of CPU or memory.
// Its peers give up on it meanwhile, and when it comes to, that looks like their failure.
#pragma once

// Starts a thread that watches for stalls of `min_stall_s` or more. Call it once.
void stall_watch(double min_stall_s);

// The length of such a stall if one has just ended, else 0.
double stall_just_ended_s(void);
