#include "host/common/glibc_thresholds.hpp"

#include <malloc.h>

#include <array>
#include <charconv>

#include "core/launcher.hpp"
#include "core/text.hpp"

namespace hf::glibc {
namespace {

struct Setting {
  int parameter;
  std::string_view variable, tunable;
};

constexpr std::array settings = {Setting{M_TRIM_THRESHOLD, "MALLOC_TRIM_THRESHOLD_", "glibc.malloc.trim_threshold"},
                                 Setting{M_MMAP_THRESHOLD, "MALLOC_MMAP_THRESHOLD_", "glibc.malloc.mmap_threshold"},
                                 Setting{M_TOP_PAD, "MALLOC_TOP_PAD_", "glibc.malloc.top_pad"}};

// glibc's own thresholds never rise above these. A higher value asks to keep memory, and idle memory always goes.
bool set_bytes(int parameter, std::size_t bytes) noexcept {
  if (parameter == M_TRIM_THRESHOLD && bytes <= 64 * MiB) {
    trim_threshold_bytes = bytes;
  } else if (parameter == M_MMAP_THRESHOLD && bytes <= 32 * MiB) {
    mmap_threshold_bytes = bytes;
  } else if (parameter != M_TOP_PAD || bytes > 128 * KiB) {
    return false;
  }
  return are_set = true;
}

// In decimal, octal or hexadecimal, as in C.
void set_from_text(int parameter, std::string_view text) noexcept {
  const bool is_hexadecimal = text.starts_with("0x") || text.starts_with("0X");
  const int base = is_hexadecimal ? 16 : text.starts_with('0') ? 8 : 10;
  if (is_hexadecimal) text.remove_prefix(2);
  std::size_t bytes = 0;
  if (std::from_chars(text.begin(), text.end(), bytes, base).ec == std::errc()) set_bytes(parameter, bytes);
}

}  // namespace

bool set(int parameter, int value) noexcept {
  return value >= 0 && set_bytes(parameter, static_cast<std::size_t>(value));
}

void read_environment(char** environment) noexcept {
  for (const Setting& setting : settings) {
    set_from_text(setting.parameter, variable_in(environment, setting.variable));
    for (std::string_view list = variable_in(environment, "GLIBC_TUNABLES"); !list.empty();) {
      std::string_view entry = take_until(list, ":");
      if (take_until(entry, "=") == setting.tunable) set_from_text(setting.parameter, entry);
    }
  }
}

}  // namespace hf::glibc
