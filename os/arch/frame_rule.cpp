// The numbers are those of DWARF's call frame instructions.
#include "os/arch/frame_rule.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <span>
#include <string_view>
#include <tuple>

#include "core/size.hpp"
#include "os/syscall.hpp"

namespace hf {
namespace {

using arch::fp_number, arch::return_number, arch::sp_number;

struct Reader {
  const std::uint8_t* at;

  template <class Value>
  Value fixed() noexcept {
    Value value;
    std::memcpy(&value, at, sizeof value);
    at += sizeof value;
    return value;
  }

  std::uint64_t unsigned_number() noexcept {
    std::uint64_t value = 0;
    unsigned shift = 0;
    do {
      value |= std::uint64_t{*at & 0x7fU} << shift % 64;
      shift += 7;
    } while (*at++ >= 0x80);
    return value;
  }

  std::int64_t signed_number() noexcept {
    const std::uint8_t* const start = at;
    const std::uint64_t value = unsigned_number();
    const auto unused_bits = static_cast<unsigned>(64 - std::min<std::ptrdiff_t>(7 * (at - start), 64));
    return static_cast<std::int64_t>(value << unused_bits) >> unused_bits;
  }

  // The value as stored: we need only lengths, and to step over pointers.
  std::uint64_t encoded(std::uint8_t encoding) noexcept {
    const unsigned size = encoding & 7U;
    if (size == 1) return unsigned_number();
    return size == 2 ? fixed<std::uint16_t>() : size == 3 ? fixed<std::uint32_t>() : fixed<std::uint64_t>();
  }

  Reader block() noexcept {
    const std::uint64_t length = unsigned_number();
    at += length;
    return {at - length};
  }
};

constexpr FrameRule::Base base_of(std::uint64_t number) noexcept {
  return number == sp_number ? FrameRule::sp : number == fp_number ? FrameRule::fp : FrameRule::none;
}

struct Place {
  FrameRule::Base base = FrameRule::none;
  std::int64_t offset = 0;
  bool is_loaded = false;
};

// Signal frames and realigned stacks use a register plus an offset, perhaps loaded. Other expressions give no base.
Place read_expression(Reader& in) noexcept {
  constexpr std::uint8_t first_register = 0x70, load = 0x06;
  Reader expression = in.block();
  Place place{base_of(expression.fixed<std::uint8_t>() - std::uint64_t{first_register}), expression.signed_number()};
  place.is_loaded = expression.at + 1 == in.at && *expression.at == load;
  return expression.at == in.at || place.is_loaded ? place : Place{};
}

class Interpreter {
 public:
  Interpreter(std::uint64_t code_factor, std::int64_t data_factor) noexcept
      : code_factor_(code_factor), data_factor_(data_factor) {
    if (arch::has_link_register) rule_.return_base = FrameRule::link;
  }

  // Runs the instructions that apply this many bytes into the function.
  bool run(Reader in, const std::uint8_t* end, std::uint64_t distance) noexcept {
    initial_ = rule_;
    while (in.at < end && location_ <= distance) {
      if (!run_one(in)) return false;
    }
    return true;
  }

  FrameRule rule() const noexcept { return rule_.return_base == FrameRule::none ? FrameRule{} : rule_; }

 private:
  std::int64_t factored(std::uint64_t offset) const noexcept {
    return static_cast<std::int64_t>(offset) * data_factor_;
  }

  void set_cfa(Place place) noexcept {
    rule_.cfa_base = place.base;
    rule_.cfa_offset = static_cast<std::int32_t>(place.offset);
    rule_.cfa_is_loaded = place.is_loaded;
  }

  void set(std::uint64_t number, Place place) noexcept {
    const auto offset = static_cast<std::int16_t>(place.offset);
    const FrameRule::Base base = offset == place.offset && !place.is_loaded ? place.base : FrameRule::none;
    if (number == fp_number) std::tie(rule_.fp_base, rule_.fp_offset) = std::pair(base, offset);
    if (number == return_number) std::tie(rule_.return_base, rule_.return_offset) = std::pair(base, offset);
  }

  void restore(std::uint64_t number) noexcept {
    set(number, number == fp_number ? Place{initial_.fp_base, initial_.fp_offset}
                                    : Place{initial_.return_base, initial_.return_offset});
  }

  // clang-format off
  bool run_one(Reader& in) noexcept {
    const auto code = in.fixed<std::uint8_t>();
    const unsigned operand = code & 0x3fU;
    const bool names_register = (code >= 0x05 && code <= 0x09) || code == 0x0c || code == 0x0d ||
                                (code >= 0x10 && code <= 0x16 && code != 0x13);
    const std::uint64_t number = names_register ? in.unsigned_number() : operand;
    switch (code < 0x40 ? code : code - operand) {
      case 0x00: case 0x2d: break;
      case 0x40: location_ += operand * code_factor_; break;
      case 0x02: location_ += in.fixed<std::uint8_t>() * code_factor_; break;
      case 0x03: location_ += in.fixed<std::uint16_t>() * code_factor_; break;
      case 0x04: location_ += in.fixed<std::uint32_t>() * code_factor_; break;
      case 0x05: case 0x80: set(number, {FrameRule::cfa, factored(in.unsigned_number())}); break;
      case 0x11: set(number, {FrameRule::cfa, in.signed_number() * data_factor_}); break;
      case 0x10: set(number, read_expression(in)); break;
      case 0x06: case 0xc0: restore(number); break;
      case 0x07: case 0x08: set(number, {}); break;
      case 0x09: case 0x14: case 0x15: in.unsigned_number(); set(number, {}); break;
      case 0x16: in.block(); set(number, {}); break;
      case 0x0c: set_cfa({base_of(number), static_cast<std::int64_t>(in.unsigned_number())}); break;
      case 0x12: set_cfa({base_of(number), in.signed_number() * data_factor_}); break;
      case 0x0d: set_cfa({base_of(number), rule_.cfa_offset}); break;
      case 0x0e: rule_.cfa_offset = static_cast<std::int32_t>(in.unsigned_number()); break;
      case 0x13: rule_.cfa_offset = static_cast<std::int32_t>(in.signed_number() * data_factor_); break;
      case 0x0f: set_cfa(read_expression(in)); break;
      case 0x2e: in.unsigned_number(); break;
      case 0x0a: if (depth_ == saved_.size()) return false; saved_[depth_++] = rule_; break;
      case 0x0b: if (depth_ == 0) return false; rule_ = saved_[--depth_]; break;
      default: return false;
    }
    return true;
  }
  // clang-format on

  std::uint64_t code_factor_;
  std::int64_t data_factor_;
  std::uint64_t location_ = 0;
  FrameRule rule_, initial_;
  std::array<FrameRule, 8> saved_;
  std::size_t depth_ = 0;
};

FrameRule rule_from(Reader function, std::uint64_t distance, FrameRule otherwise) noexcept {
  const auto length = function.fixed<std::uint32_t>();
  if (length == UINT32_MAX) return {};
  const std::uint8_t* const function_end = function.at + length;
  Reader common{function.at};
  common.at -= function.fixed<std::uint32_t>();
  const auto common_length = common.fixed<std::uint32_t>();
  const std::uint8_t* const common_end = common.at + common_length;
  const std::string_view augmentation = reinterpret_cast<const char*>(common.at + 5);
  common.at += 5 + augmentation.size() + 1;
  const std::uint64_t code_factor = common.unsigned_number();
  Interpreter interpreter(code_factor, common.signed_number());
  if (common.unsigned_number() != return_number || !augmentation.starts_with('z')) return {};

  std::uint8_t pointer_encoding = 0;
  Reader details = common.block();
  for (const char letter : augmentation) {
    if (letter == 'R') pointer_encoding = details.fixed<std::uint8_t>();
    if (letter == 'P') details.encoded(details.fixed<std::uint8_t>());
    if (letter == 'L') ++details.at;
  }
  function.encoded(pointer_encoding);
  if (distance >= function.encoded(pointer_encoding)) return otherwise;
  function.block();
  const bool is_known = interpreter.run(common, common_end, 0) && interpreter.run(function, function_end, distance);
  return is_known ? interpreter.rule() : FrameRule{};
}

}  // namespace

FrameRule find_frame_rule(const void* index, std::uintptr_t instruction, FrameRule otherwise) noexcept {
  struct Entry {
    std::int32_t start, description;
  };
#ifdef __aarch64__
  if (os::is_readable(instruction + 1) && os::is_readable(instruction + 5) &&
      arch::returns_from_signal(to_pointer(instruction + 1))) {
    constexpr std::int16_t saved = arch::signal_fp_offset;  // Then come the link register, the stack and the address.
    return {saved + 16, saved, saved + 24, FrameRule::sp, FrameRule::sp, FrameRule::sp, true};
  }
#endif
  // Version 1 with a sorted table of 32-bit offsets, which is what every linker writes.
  constexpr std::uint32_t usual_header = 0x3b031b01;
  const auto* const base = static_cast<const std::uint8_t*>(index);
  Reader header{base};
  if (index == nullptr || header.fixed<std::uint32_t>() != usual_header) return otherwise;
  header.at += 4;
  const auto count = header.fixed<std::uint32_t>();
  const std::span table(reinterpret_cast<const Entry*>(header.at), count);
  const auto offset = static_cast<std::int64_t>(instruction - to_number(base));
  const auto after = std::ranges::upper_bound(table, offset, {}, &Entry::start);
  if (after == table.begin()) return otherwise;
  return rule_from({base + after[-1].description}, static_cast<std::uint64_t>(offset - after[-1].start), otherwise);
}

}  // namespace hf
