#include "os/standard_error.hpp"

#include <poll.h>

#include <optional>
#include <utility>

#include "os/file.hpp"

namespace hf::os::standard_error {
namespace {

using Identity = std::optional<std::pair<dev_t, ino_t>>;

constinit bool is_remembered = false;
constinit Identity first;

Identity identity_of(int descriptor) noexcept {
  struct stat status {};
  return file_status(descriptor, status) == 0 ? Identity({status.st_dev, status.st_ino}) : std::nullopt;
}

}  // namespace

void remember() noexcept {
  first = identity_of(STDERR_FILENO);
  is_remembered = true;
}

bool is(const struct stat& file) noexcept { return first == std::pair(file.st_dev, file.st_ino); }

bool is_at(int descriptor) noexcept { return first && identity_of(descriptor) == first; }

void write_warning(std::string_view line) noexcept {
  pollfd stream{STDERR_FILENO, POLLOUT, 0};
  const timespec no_wait{};
  if (is_remembered && (!is_at(STDERR_FILENO) || call(SYS_ppoll, &stream, 1, &no_wait, nullptr) == 0)) return;
  write_all(STDERR_FILENO, line);
}

}  // namespace hf::os::standard_error
