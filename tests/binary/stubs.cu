// Each kernel's name starts with what kbuild should make of it.

#include <cassert>
#include <cstdio>

extern "C" {

__global__ void empty_body(int*) {}

__global__ void empty_after_a_bounds_check(int* out, int count) {
  if (threadIdx.x >= count) return;
}

__global__ void trap_at_once(int*) { __trap(); }

__global__ void trap_by_breakpoint(int*) { __brkpt(); }

__global__ void trap_by_assertion(int*) { assert(false); }

__global__ void trap_with_a_message(int*) {
  printf("thread %d has no code\n", threadIdx.x);
  __trap();
}

__global__ void works(int* out) { *out = 1; }

__global__ void works_by_printing(int*) { printf("hello\n"); }

__global__ void works_atomically(int* out) { atomicAdd(out, 1); }

__global__ void works_or_traps(int* out) {
  if (*out) __trap();
}

__global__ void works_with_an_assertion(int* out) { assert(*out); }
}
