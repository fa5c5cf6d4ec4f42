#include "core/text.hpp"

#include <algorithm>
#include <charconv>

namespace hf {
namespace {

constexpr std::string_view name_fillers = "-_ ";

constexpr char lower(char letter) noexcept {
  return letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter - 'A' + 'a') : letter;
}

std::string_view skip_fillers(std::string_view text) noexcept {
  return after(text, text.find_first_not_of(name_fillers));
}

// The length of the UTF-8 sequence that starts the text; 0 if it is malformed, overlong or a surrogate.
std::size_t utf8_length(std::string_view text) noexcept {
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return 1;
  const std::size_t length = lead >= 0xf0 ? 4 : lead >= 0xe0 ? 3 : 2;
  if (lead < 0xc0 || lead > 0xf4 || text.size() < length) return 0;
  std::uint32_t code = lead & (0x7fU >> length);
  for (std::size_t i = 1; i < length; ++i) {
    const auto next = static_cast<unsigned char>(text[i]);
    if ((next & 0xc0U) != 0x80) return 0;
    code = code << 6U | (next & 0x3fU);
  }
  constexpr std::array<std::uint32_t, 5> smallest = {0, 0, 0x80, 0x800, 0x10000};
  const bool surrogate = code >= 0xd800 && code <= 0xdfff;
  return code < smallest[length] || code > 0x10ffff || surrogate ? 0 : length;
}

// Letters added, dropped, changed or swapped. Neither text may be longer than this.
constexpr std::size_t max_name_bytes = 32;

std::size_t edits_between(std::string_view a, std::string_view b) noexcept {
  const auto same = [](char x, char y) { return lower(x == '-' ? '_' : x) == lower(y == '-' ? '_' : y); };
  std::array<std::array<std::uint8_t, max_name_bytes + 1>, max_name_bytes + 1> edits{};
  for (std::size_t i = 0; i <= a.size(); ++i) {
    for (std::size_t j = 0; j <= b.size(); ++j) {
      auto least = static_cast<int>(i + j);
      if (i != 0 && j != 0)
        least = std::min(
            {edits[i - 1][j] + 1, edits[i][j - 1] + 1, edits[i - 1][j - 1] + (same(a[i - 1], b[j - 1]) ? 0 : 1)});
      if (i > 1 && j > 1 && same(a[i - 1], b[j - 2]) && same(a[i - 2], b[j - 1]))
        least = std::min(least, edits[i - 2][j - 2] + 1);
      edits[i][j] = static_cast<std::uint8_t>(least);
    }
  }
  return edits[a.size()][b.size()];
}

}  // namespace

void NearestName::consider(std::string_view name) noexcept {
  if (std::max(name.size(), typed_.size()) > max_name_bytes) return;
  const std::size_t edits = edits_between(typed_, name), letters = skip_fillers(typed_).size();
  const bool is_near = edits <= std::max<std::size_t>(letters / 3, 1) ||
                       (letters >= 3 && (after_name(name, typed_) || after_name(typed_, name)));
  if (!is_near || edits >= edits_) return;
  name_ = name;
  edits_ = edits;
}

std::optional<std::string_view> after_name(std::string_view typed, std::string_view prefix) noexcept {
  for (const char letter : prefix) {
    if (name_fillers.find(letter) != std::string_view::npos) continue;
    typed = skip_fillers(typed);
    if (typed.empty() || lower(typed[0]) != lower(letter)) return std::nullopt;
    typed.remove_prefix(1);
  }
  return skip_fillers(typed);
}

bool same_name(std::string_view typed, std::string_view name) noexcept {
  const auto rest = after_name(typed, name);
  return rest && rest->empty();
}

bool is_any_of(std::string_view typed, std::initializer_list<std::string_view> names) noexcept {
  return std::ranges::any_of(names, [&](std::string_view name) { return same_name(typed, name); });
}

std::optional<std::uint64_t> parse_number(std::string_view text) noexcept {
  const bool hex = text.starts_with("0x") || text.starts_with("0X");
  if (hex) text.remove_prefix(2);
  std::uint64_t number = 0;
  const char* const end = text.data() + text.size();
  const auto result = std::from_chars(text.data(), end, number, hex ? 16 : 10);
  if (result.ec != std::errc{} || result.ptr != end) return std::nullopt;
  return number;
}

bool glob_matches(std::string_view pattern, std::string_view text) noexcept {
  std::size_t p = 0, t = 0, star = std::string_view::npos, resume = 0;
  while (t < text.size()) {
    if (p < pattern.size() && pattern[p] == '*') {
      star = p++;
      resume = t;
    } else if (p < pattern.size() && (pattern[p] == '?' || pattern[p] == text[t])) {
      ++p;
      ++t;
    } else if (star != std::string_view::npos) {
      p = star + 1;
      t = ++resume;
    } else {
      return false;
    }
  }
  return pattern.find_first_not_of('*', p) == std::string_view::npos;
}

void Writer::put(char letter) noexcept {
  if (size_ + 1 == buffer_.size()) {
    overflowed_ = true;
    return;
  }
  buffer_[size_++] = letter;
  buffer_[size_] = '\0';
}

void Writer::put(std::string_view text) noexcept {
  for (const char letter : text) put(letter);
}

void Writer::put_number(std::uint64_t number) noexcept {
  std::array<char, 20> digits{};
  const char* const end = std::to_chars(digits.begin(), digits.end(), number).ptr;
  put(std::string_view(digits.data(), end));
}

void Writer::put_hex_byte(unsigned char byte) noexcept {
  constexpr std::string_view digits = "0123456789abcdef";
  (*this)(digits[byte / 16], digits[byte % 16]);
}

void Writer::put(Bytes bytes) noexcept {
  constexpr std::array<std::string_view, 7> units = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  std::size_t unit = 0;
  auto scaled = static_cast<double>(bytes.count);
  for (; scaled >= 1023.95; scaled /= 1024) ++unit;
  const auto tenths = static_cast<std::uint64_t>(scaled * 20 + 1) / 2;
  put_number(tenths / 10);
  if (tenths % 10 != 0) (*this)('.', tenths % 10);
  (*this)(' ', units[unit]);
}

void Writer::put(Grouped number) noexcept {
  const Text<24> text(number.count);
  for (std::string_view digits = text.view(); !digits.empty(); digits.remove_prefix(1)) {
    put(digits[0]);
    if (digits.size() % 3 == 1 && digits.size() > 1) put(',');
  }
}

void Writer::put(Printable text) noexcept {
  constexpr std::size_t most = 300;
  for (const char letter : first(text.text, most)) {
    const auto byte = static_cast<unsigned char>(letter);
    if (byte >= 0x20 && byte != 0x7f) {
      put(letter);
    } else {
      put("\\x");
      put_hex_byte(byte);
    }
  }
  if (text.text.size() > most) put("...");
}

void Writer::put(JsonString text) noexcept {
  put('"');
  for (std::string_view rest = text.text; !rest.empty();) {
    const std::size_t length = utf8_length(rest);
    if (length == 0) {
      put("\\ufffd");
    } else if (static_cast<unsigned char>(rest[0]) < 0x20) {
      put("\\u00");
      put_hex_byte(static_cast<unsigned char>(rest[0]));
    } else {
      if (rest[0] == '"' || rest[0] == '\\') put('\\');
      put(first(rest, length));
    }
    rest.remove_prefix(length == 0 ? 1 : length);
  }
  put('"');
}

}  // namespace hf
