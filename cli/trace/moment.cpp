#include "cli/trace/moment.hpp"

#include <array>
#include <cmath>
#include <ctime>

#include "cli/common/duration.hpp"
#include "cli/common/failure.hpp"

namespace hf::cli {
namespace {

constexpr std::int64_t second = 1'000'000;

std::optional<std::int64_t> span_in(std::string_view text) {
  if (text.empty() || text.find(':') != std::string_view::npos) return std::nullopt;
  const auto duration = parse_duration(text, 0);
  return duration ? std::optional(duration->count() * 1000) : std::nullopt;
}

// Reads the first of the formats that fits the start of the text.
bool take_fields(const char*& text, std::initializer_list<const char*> formats, std::tm& fields) {
  return std::ranges::any_of(formats, [&](const char* format) {
    std::tm read = fields;
    const char* const rest = strptime(text, format, &read);
    return rest != nullptr && (text = rest, fields = read, true);
  });
}

std::tm local_fields(std::int64_t microseconds) {
  const std::time_t seconds = microseconds / second;
  std::tm fields{};
  localtime_r(&seconds, &fields);
  return fields;
}

// A day, a time of day, or both. A time or a weekday alone is the last up to `anchor`, or else the first after it.
std::optional<std::int64_t> clock_time_in(const char* text, std::int64_t anchor, bool is_after) {
  std::tm day = local_fields(anchor), named = day;
  day.tm_hour = day.tm_min = day.tm_sec = 0;
  int repeats_days = 0;
  bool has_day = true;
  if (take_fields(text, {"%Y-%m-%d", "%Y/%m/%d"}, day)) {
  } else if (const bool is_today = take_fields(text, {"today"}, day);
             is_today || take_fields(text, {"yesterday"}, day)) {
    const std::tm now = local_fields(std::time(nullptr) * second);
    std::tie(day.tm_year, day.tm_mon, day.tm_mday) =
        std::tuple(now.tm_year, now.tm_mon, now.tm_mday - (is_today ? 0 : 1));
  } else if (take_fields(text, {"%A", "last %A"}, named)) {
    day.tm_mday -= (day.tm_wday - named.tm_wday + 7) % 7;
    repeats_days = 7;
  } else {
    repeats_days = 1;
    has_day = false;
  }
  if (*text == 't') ++text;
  if (!take_fields(text, {" %I:%M:%S %p", " %I:%M %p", " %I %p", " %H:%M:%S", " %H:%M"}, day) && !has_day)
    return std::nullopt;
  std::int64_t fraction = 0;
  if (*text == '.' || *text == ',') {
    for (std::int64_t unit = second / 10; *++text >= '0' && *text <= '9'; unit /= 10) fraction += (*text - '0') * unit;
  }
  day.tm_gmtoff = 0;
  const bool has_zone = take_fields(text, {" %z", " z", " utc", " gmt"}, day);
  if (*text != '\0') return std::nullopt;

  const auto after_days = [&](int days) {
    std::tm fields = day;
    fields.tm_mday += days;
    fields.tm_isdst = -1;
    return (has_zone ? timegm(&fields) - day.tm_gmtoff : std::mktime(&fields)) * second + fraction;
  };
  const int days = after_days(0) <= anchor ? 0 : -repeats_days;
  return after_days(days + (is_after ? repeats_days : 0));
}

std::optional<std::int64_t> time_in(const std::string& whole, std::int64_t start, std::int64_t length,
                                    std::optional<std::int64_t> from) {
  std::string_view text = whole;
  if (text == "start") return 0;
  if (text == "end" || text == "now") return length;
  if (text.starts_with('@')) {
    double seconds = 0;
    const auto [end, error] = std::from_chars(text.begin() + 1, text.end(), seconds, std::chars_format::fixed);
    if (error != std::errc() || end != text.end() || !(std::abs(seconds) < 1e11)) return std::nullopt;
    return std::llround(seconds * second) - start;
  }
  if (text.starts_with("end") || text.starts_with("now")) text = trim(after(text, 3));
  if (text.starts_with('-') || text.ends_with("ago")) {
    const auto before = span_in(trim(text.starts_with('-') ? after(text, 1) : first(text, text.size() - 3)));
    return before ? std::optional(length - *before) : std::nullopt;
  }
  if (const auto since = span_in(after(whole, whole.starts_with('+') ? 1 : 0))) return since;
  const auto clock = clock_time_in(whole.c_str(), start + from.value_or(length), from.has_value());
  return clock ? std::optional(*clock - start) : std::nullopt;
}

}  // namespace

Moment::Moment(std::string_view flag, std::string_view text)
    : typed_(fmt::format("{} {}", flag, printable(text))), text_(trim(text)) {
  std::ranges::transform(text_, text_.begin(), [](unsigned char letter) { return std::tolower(letter); });
  if (!time_in(text_, 0, 0, {})) {
    throw Failure(usage_status,
                  "{}: expected a time since the start (6s, 2h), before the end (-30m), or by the clock (14:30, "
                  "Tuesday, '2026-03-01 14:30')",
                  typed_);
  }
}

std::int64_t Moment::within(std::uint64_t start, std::uint64_t length, std::optional<std::int64_t> from) const {
  constexpr std::uint64_t latest = std::uint64_t{1} << 57U;
  return time_in(text_, static_cast<std::int64_t>(std::min(start, latest)), static_cast<std::int64_t>(length), from)
      .value_or(0);
}

std::string clock_text(std::uint64_t microseconds) {
  const std::tm fields = local_fields(static_cast<std::int64_t>(microseconds & INT64_MAX));
  std::array<char, 64> text{};
  return {text.data(), std::strftime(text.data(), text.size(), "%F %T", &fields)};
}

}  // namespace hf::cli
