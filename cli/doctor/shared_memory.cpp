#include <sys/mman.h>
#include <sys/vfs.h>

#include "cli/common/failure.hpp"
#include "cli/doctor/findings.hpp"
#include "os/machine.hpp"
#include "os/memory.hpp"

namespace hf::cli {
namespace {

bool gets_a_shared_huge_page() {
  void* const place = os::map_aligned(huge_page_bytes, huge_page_bytes, PROT_NONE);
  if (place == nullptr) return false;
  if (mmap(place, huge_page_bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == place) {
    explicit_bzero(place, 1);
    os::advise(place, huge_page_bytes, os::advice_collapse);
  }
  const bool is_huge = machine::measure_process().value_or(machine::Residency{}).shared_huge_bytes != 0;
  munmap(place, huge_page_bytes);
  return is_huge;
}

}  // namespace

void examine_shared_memory(Findings& findings) {
  const bool is_huge = machine::thp_enabled() && machine::can_collapse() && gets_a_shared_huge_page();
  struct statfs system {};
  const bool has_limit = statfs("/dev/shm", &system) == 0 && system.f_blocks != 0;
  const std::uint64_t free_bytes = system.f_bavail * static_cast<std::uint64_t>(system.f_bsize);
  findings.document["host"].update({{"has_shared_huge_pages", is_huge},
                                    {"dev_shm_free_bytes", has_limit ? nlohmann::ordered_json(free_bytes) : nullptr}});
  if (!is_huge) {
    return findings.add("shared memory", Health::note,
                        "a trial got no huge page, which needs Linux 6.1, 4 KiB pages, transparent huge pages, and any "
                        "shmem_enabled but deny");
  }
  if (!has_limit || free_bytes > 2 * GiB) return findings.add("shared memory", Health::ok, "a trial got a huge page");
  findings.add(
      "shared memory", Health::note,
      fmt::format("a trial got a huge page, but /dev/shm has only {} free, so its segments may get theirs only once "
                  "they are full",
                  bytes_text(free_bytes)),
      "docker run --shm-size=8g ...");
}

}  // namespace hf::cli
