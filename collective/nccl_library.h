// The NCCL that this process has loaded, which need not be the one that it was built with.
#pragma once

#include <stdbool.h>
#include <stddef.h>

// As NCCL counts: 23007 is 2.30.7. It is 0 in a build without CUDA.
int nccl_version(void);

// "2.30.7"
struct nccl_version_text {
  char text[16];
};
struct nccl_version_text nccl_version_text(int version);

// Sets the variables that NCCL reads, keeping it on loopback if the ranks meet there. Call it
// before any thread starts.
void nccl_set_environment(int rank, bool shares_gpu, bool is_on_loopback);

// What NCCL has connected this rank with so far, such as "P2P/CUMEM, NET/IB/GDRDMA".
void nccl_describe_transports(char *text, size_t size);
