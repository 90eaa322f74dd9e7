// Lets the compiler use wide vectors in a function without raising the program's minimum CPU.
#pragma once

// The loader picks among the clones before ThreadSanitizer has started, which would crash it.
#if defined(__x86_64__) && !defined(__clang__) && !defined(__SANITIZE_THREAD__)
#define VECTORIZED __attribute__((target_clones("avx2", "default"), optimize("O3")))
#else
#define VECTORIZED
#endif
