#include "os/mapping_list.hpp"

#include <array>
#include <utility>

#include "os/descriptors.hpp"

namespace hf::os {
namespace {

// Reads the lines of /proc/self/maps or smaps, and compares a hash of each mapping in the span with the first's.
class Comparison {
 public:
  explicit Comparison(Span span) noexcept : span_(span), covered_(span.start) {}

  // Returns whether to go on.
  bool take(std::string_view line) noexcept {
    const std::string_view first_word = take_until(line, " ");
    if (!first_word.ends_with(':')) return take_heading(first_word, line);
    while (is_inside_ && (first_word == "VmFlags:" || first_word == "ProtectionKey:") && !line.empty()) {
      // Beside the advice, those that come with a piece's pages: soft-dirty ones, guard pages, and the commit charge,
      // which mprotect drops from a piece that was never written.
      if (const std::string_view flag = take_until(line, " "); !is_any_of(flag, {"hg", "nh", "sd", "gu", "ac"}))
        add(flag);
    }
    return true;
  }

  std::optional<bool> result() noexcept {
    end_mapping();
    return has_lines_ ? std::optional(is_alike_ && covered_ >= span_.end) : std::nullopt;
  }

 private:
  bool take_heading(std::string_view addresses, std::string_view rest) noexcept {
    has_lines_ = true;
    end_mapping();
    const std::uintptr_t start = parse_hexadecimal(take_until(addresses, "-")), end = parse_hexadecimal(addresses);
    if (end <= covered_) return true;
    if (start > covered_ || covered_ >= span_.end) return false;
    covered_ = end;
    is_inside_ = true;
    add(take_until(rest, " "));
    const std::uint64_t offset = parse_hexadecimal(take_until(rest, " "));
    add(take_until(rest, " "));
    const std::string_view inode = take_until(rest, " ");
    add(inode);
    // The parts of one mapping of a file go on where the last ended.
    if (inode != "0") hash_ += start - offset;
    add(trim(rest));
    return is_alike_;
  }

  void add(std::string_view word) noexcept {
    for (const char letter : word) hash_ = hash_ * 131 + static_cast<unsigned char>(letter);
  }

  void end_mapping() noexcept {
    if (!std::exchange(is_inside_, false)) return;
    if (!first_hash_) first_hash_ = hash_;
    is_alike_ = is_alike_ && std::exchange(hash_, 0) == first_hash_;
  }

  Span span_;
  std::uintptr_t covered_;
  std::uint64_t hash_ = 0;
  std::optional<std::uint64_t> first_hash_;
  bool has_lines_ = false, is_inside_ = false, is_alike_ = true;
};

}  // namespace

std::optional<bool> differ_only_in_page_advice(Span span, Compare compare) noexcept {
  if (sandbox::is_confined()) return std::nullopt;
  return with_own_descriptors([&] {
    Comparison comparison(span);
    std::array<char, 2 * KiB> buffer;  // Filled by the call.
    for_each_line(compare == Compare::all_flags ? "/proc/self/smaps" : "/proc/self/maps", buffer,
                  [&](std::string_view line) { return comparison.take(line); });
    return comparison.result();
  });
}

}  // namespace hf::os
