// Usage: loader [MEBIBYTES], under the preload.
// Loads weights from a file into pinned memory three ways, in banks. Prints times only on a real GPU.
#include <fcntl.h>
#include <hugefirst/hugefirst.h>
#include <malloc.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <string>

#include "test/bench/timing.hpp"
#include "test/fake_cuda/controls.h"

#pragma weak hugefirst_settle
#pragma weak hugefirst_settle_async
#pragma weak hugefirst_settle_wait

namespace {

constexpr std::size_t banks = 16;

enum class Way { pin_then_fill, fill_then_pin, overlapped };

void load(Way way, int file, char* memory, std::size_t bank_bytes) {
  std::vector<hugefirst_settling*> settlings;
  for (std::size_t at = 0; at < banks * bank_bytes; at += bank_bytes) {
    const auto pin = [&] {
      bench::require(hugefirst_settle(memory + at, bank_bytes, HUGEFIRST_SETTLE_PIN) == HUGEFIRST_SETTLE_PIN, "pin");
    };
    if (way == Way::pin_then_fill) pin();
    bench::require(pread(file, memory + at, bank_bytes, static_cast<off_t>(at)) == static_cast<ssize_t>(bank_bytes),
                   "read");
    if (way == Way::fill_then_pin) pin();
    if (way == Way::overlapped)
      hugefirst_settle_async(memory + at, bank_bytes, HUGEFIRST_SETTLE_PIN, &settlings.emplace_back());
  }
  for (hugefirst_settling* const settling : settlings)
    bench::require(hugefirst_settle_wait(settling) == HUGEFIRST_SETTLE_PIN, "pin");
}

}  // namespace

int main(int argc, char** argv) {
  bench::require(hugefirst_settle != nullptr, "run without the preload");
  bench::use_first_gpu();
  const std::size_t bank_bytes = (argc > 1 ? std::stoul(argv[1]) : 2048) * (1 << 20) / banks;
  const int file = fileno(std::tmpfile());
  for (std::size_t bank = 1; bank <= banks; ++bank) {
    const std::string bytes(bank_bytes, static_cast<char>(bank));
    bench::require(write(file, bytes.data(), bank_bytes) == static_cast<ssize_t>(bank_bytes), "write the weights");
  }

  constexpr std::array names = {"pin, then fill", "fill, then pin", "overlapped"};
  std::array<std::vector<double>, names.size()> times;
  for (std::size_t round = 0; round < 5 * names.size(); ++round) {
    char* const memory = static_cast<char*>(malloc(banks * bank_bytes));
    times[round % names.size()].push_back(
        bench::nanoseconds(1, [&] { load(static_cast<Way>(round % names.size()), file, memory, bank_bytes); }));
    for (std::size_t bank = 1; bank <= banks; ++bank)
      bench::require(memory[bank * bank_bytes - 1] == static_cast<char>(bank), "find the weights");
    hugefirst_settle(memory, banks * bank_bytes, HUGEFIRST_SETTLE_PAGEABLE);
    free(memory);
    malloc_trim(0);
  }
  for (std::size_t way = 0; way < names.size(); ++way) {
    std::printf("  %-16s intact", names[way]);
    if (fake_cuda_calls == nullptr) std::printf(", %.0f ms", bench::median(times[way]) / 1e6);
    std::puts("");
  }
}
