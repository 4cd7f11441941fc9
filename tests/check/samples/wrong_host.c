#include <stdlib.h>
#include <unistd.h>

void reads_past(float* y, const float* x, int n) {
  while (n--) y[n] = x[n + 1];
}

void writes_before(float* y, int n) {
  do y[--n] = 0;
  while (n >= 0);
}

void changes_input(const float* x, int n) {
  if (n) *(float*)x = 7;
}

void skips_last(int* y, int n) {
  for (int i = 0; i < n - 1; ++i) y[i] = i;
}

void exits(int n) { exit(0); }

void hangs(int n) {
  for (;;) pause();
}
