// libFuzzer's entry to the trace reader.
#include <sys/mman.h>
#include <unistd.h>

#include "cli/common/failure.hpp"
#include "cli/trace/job.hpp"
#include "test/harness/mutations.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static const int file = memfd_create("trace", 0);
  std::string contents(data, data + size);
  test::repair_checksums(contents);
  if (ftruncate(file, 0) != 0 || pwrite(file, contents.data(), size, 0) < 0) std::abort();
  try {
    hf::cli::CallTree tree;
    hf::cli::read_job({"/proc/self/fd/" + std::to_string(file)}, tree);
  } catch (const hf::cli::Failure&) {
    return 0;
  }
  return 0;
}
