// A random sequence of allocations and calls on memory, which logs each result.
#pragma once

namespace test {

// A shorter sequence is the start of a longer one with the same seed.
void log_a_sequence(unsigned long seed, unsigned long steps);

}  // namespace test
