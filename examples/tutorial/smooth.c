/* Smooths a signal again and again. Like much array code, it makes a new array for each step. */
#include <stdio.h>
#include <stdlib.h>

enum { length = 8 << 20, steps = 25 };

int main(void) {
  double* signal = calloc(length, sizeof *signal);
  if (signal == NULL) abort();
  for (int i = 0; i < length; ++i) signal[i] = i % 7;
  for (int step = 0; step < steps; ++step) {
    double* const next = calloc(length, sizeof *next);
    if (next == NULL) abort();
    for (int i = 1; i < length - 1; ++i) next[i] = (signal[i - 1] + signal[i] + signal[i + 1]) / 3;
    free(signal);
    signal = next;
  }
  printf("%f\n", signal[length / 2]);
  free(signal);
}
