// Whose the pages of a granule are. Only for the background thread, which has a table of descriptors of its own.
#pragma once

#include <cstddef>
#include <cstdint>

#include "os/file.hpp"
#include "os/machine.hpp"

namespace hf::density {

class Pagemap {
 public:
  bool is_open() const noexcept { return file_.error() == 0; }

  // Pages that are shared with another process, or have only been read, are present but not our own.
  struct Pages {
    std::size_t present_bytes = 0, own_bytes = 0;
  };
  Pages count(std::uintptr_t granule) const noexcept;

  // Nothing before Linux 6.7.
  std::optional<machine::Residency> scan(std::uintptr_t granule) const noexcept {
    return machine::measure(file_, to_pointer(granule), huge_page_bytes);
  }

 private:
  os::File file_{"/proc/self/pagemap", O_RDONLY};
};

}  // namespace hf::density
