// A library whose thread-local storage the loader allocates at a thread's first use, and whose destructor frees.
#include <array>
#include <vector>

extern "C" int count_calls() {
  thread_local std::array<int, 600'000> large{};
  thread_local std::vector<int> calls;
  calls.push_back(++large.back());
  return calls.back();
}
