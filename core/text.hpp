// Reading and writing text without allocating, for code that runs inside malloc.
#pragma once

#include <array>
#include <charconv>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <span>
#include <string_view>

namespace hf {

inline constexpr std::string_view blanks = " \t\r\n";

// string_view::substr can throw, which would pull the C++ runtime into the library.
constexpr std::string_view first(std::string_view text, std::size_t count) noexcept {
  return {text.data(), count < text.size() ? count : text.size()};
}

constexpr std::string_view after(std::string_view text, std::size_t count) noexcept {
  text.remove_prefix(count < text.size() ? count : text.size());
  return text;
}

constexpr std::string_view trim(std::string_view text) noexcept {
  text = after(text, text.find_first_not_of(blanks));
  return first(text, text.find_last_not_of(blanks) + 1);
}

// Takes the text up to the first separator off `rest`, and the separator too.
constexpr std::string_view take_until(std::string_view& rest, std::string_view separators) noexcept {
  const std::string_view part = first(rest, rest.find_first_of(separators));
  rest = after(rest, part.size() + 1);
  return part;
}

// Of /proc/PID/stat, numbered as in proc(5), from the third on. The second is a name, which may have anything in it.
constexpr std::string_view stat_field(std::string_view line, int number) noexcept {
  line = after(line, line.rfind(')'));
  for (int field = 2; field < number; ++field) take_until(line, " ");
  return take_until(line, " ");
}

constexpr std::string_view base_name(std::string_view path) noexcept { return after(path, path.rfind('/') + 1); }

// Whether two names are the same apart from letter case, '-', '_' and spaces.
bool same_name(std::string_view typed, std::string_view name) noexcept;

// The same, for several names.
bool is_any_of(std::string_view typed, std::initializer_list<std::string_view> names) noexcept;

// What follows `prefix`, compared as same_name does.
std::optional<std::string_view> after_name(std::string_view typed, std::string_view prefix) noexcept;

// A whole number, decimal or 0x hexadecimal.
std::optional<std::uint64_t> parse_number(std::string_view text) noexcept;

// Digits alone, as /proc has them; 0 if there are none.
inline std::uint64_t parse_hexadecimal(std::string_view digits) noexcept {
  std::uint64_t number = 0;
  std::from_chars(digits.begin(), digits.end(), number, 16);
  return number;
}

// Shell wildcards '*' and '?'.
bool glob_matches(std::string_view pattern, std::string_view text) noexcept;

// Of the names that it is shown, keeps the one that a slip of the hand would most easily turn into what was typed.
class NearestName {
 public:
  explicit NearestName(std::string_view typed) noexcept : typed_(typed) {}

  void consider(std::string_view name) noexcept;
  std::string_view name() const noexcept { return name_; }  // Empty if none is near.

 private:
  std::string_view typed_, name_;
  std::size_t edits_ = SIZE_MAX;
};

struct Bytes {  // Written as "1.5 MiB".
  std::uint64_t count;
};
struct Grouped {  // Written as "1,234,567".
  std::uint64_t count;
};
struct Printable {  // A user's text on a terminal: one line, no control characters, and cut when long.
  std::string_view text;
};
struct JsonString {  // With its quotes. Bytes that are not UTF-8 become U+FFFD.
  std::string_view text;
};

// Appends to a buffer that it does not own, keeps it NUL-terminated, and drops what does not fit.
class Writer {
 public:
  explicit Writer(std::span<char> buffer) noexcept : buffer_(buffer) { buffer_[0] = '\0'; }
  Writer(const Writer&) = delete;
  Writer& operator=(const Writer&) = delete;

  template <class... Parts>
  Writer& operator()(const Parts&... parts) noexcept {
    (put(parts), ...);
    return *this;
  }

  // Keeps only this many bytes, which must not be more than it has.
  Writer& cut(std::size_t size) noexcept {
    buffer_[size_ = size] = '\0';
    return *this;
  }

  std::string_view view() const noexcept { return {buffer_.data(), size_}; }
  const char* c_str() const noexcept { return buffer_.data(); }
  bool overflowed() const noexcept { return overflowed_; }

 private:
  void put(char letter) noexcept;
  void put(std::string_view text) noexcept;
  void put(Bytes bytes) noexcept;
  void put(Grouped number) noexcept;
  void put(Printable text) noexcept;
  void put(JsonString text) noexcept;
  void put_number(std::uint64_t number) noexcept;
  void put_hex_byte(unsigned char byte) noexcept;

  template <std::integral Number>
  void put(Number number) noexcept {
    put_number(static_cast<std::uint64_t>(number));
  }

  std::span<char> buffer_;
  std::size_t size_ = 0;
  bool overflowed_ = false;
};

// A Writer with its own buffer, which is a base so that it exists first.
template <std::size_t Capacity>
class Text : private std::array<char, Capacity>, public Writer {
 public:
  template <class... Parts>
  explicit Text(const Parts&... parts) noexcept : Writer({this->data(), Capacity}) {
    (*this)(parts...);
  }
};

}  // namespace hf
