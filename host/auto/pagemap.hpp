// Whose the pages of a granule are. Only for the helper, which has a table of descriptors of its own.
#pragma once

#include <cstddef>

#include "os/file.hpp"

namespace hf {

class Pagemap {
 public:
  bool is_open() const noexcept { return file_.error() == 0; }

  // Pages that are shared with another process, or have only been read, are present but not our own.
  struct Pages {
    std::size_t present = 0, own = 0;
  };
  Pages count(const char* granule) const noexcept;

  // Returns whether it is shared. The kernel does nothing to a granule that is huge, or is advised not to be.
  bool collapse_if_dense(char* granule) const noexcept;

 private:
  os::File file_{"/proc/self/pagemap", O_RDONLY};
};

}  // namespace hf
