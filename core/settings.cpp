#include "core/settings.hpp"

#include <algorithm>

#include "core/rule.hpp"

namespace hf {
namespace {

constexpr std::size_t max_named_lines = 4;

std::size_t index_of(const Option& option) noexcept { return static_cast<std::size_t>(&option - options().data()); }

bool is_list(const Option& option) noexcept { return option.name == "RULES" || option.name == "HOOKS"; }

std::string_view take_line(std::string_view& rest) noexcept {
  const std::string_view line = first(rest, rest.find_first_of("\r\n"));
  rest = after(rest, line.size() + (after(rest, line.size()).starts_with("\r\n") ? 2 : 1));
  // Files that were joined have one in the middle.
  constexpr std::string_view byte_order_mark = "\xef\xbb\xbf";
  return trim(after(line, line.starts_with(byte_order_mark) ? byte_order_mark.size() : 0));
}

// A comment and a quote both begin only where a word does. Nothing if a quote is left open.
std::optional<std::string_view> without_comment(std::string_view text, std::string_view marks) noexcept {
  char quote = 0;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const char letter = text[at], before = at == 0 ? ' ' : text[at - 1];
    const bool follows_blank = before == ' ' || before == '\t';
    if (quote != 0) {
      if (letter == quote) quote = 0;
    } else if ((letter == '"' || letter == '\'') && (follows_blank || before == '=' || before == '[')) {
      quote = letter;
    } else if (follows_blank && marks.find(letter) != std::string_view::npos) {
      return trim(first(text, at));
    }
  }
  return quote == 0 ? std::optional(text) : std::nullopt;
}

std::string_view without_quotes(std::string_view text) noexcept {
  const bool is_quoted = (text.starts_with('"') || text.starts_with('\'')) && text.find(text[0], 1) == text.size() - 1;
  return is_quoted ? trim(after(first(text, text.size() - 1), 1)) : text;
}

enum class Section { general, ours, others, bad };

Section read_section(std::string_view line, const Program& program) noexcept {
  line = without_comment(line, "#;").value_or("");
  if (!line.ends_with(']')) return Section::bad;
  std::string_view names = trim(after(first(line, line.size() - 1), 1));
  if (is_any_of(names, {"*", "default", "defaults", "global"})) return Section::general;
  if (const auto rest = after_name(names, "program"); rest && (rest->starts_with('=') || rest->starts_with(':')))
    names = trim(after(*rest, 1));
  if (names.empty()) return Section::bad;
  bool is_ours = program.is_named(names);
  while (!(names = after(names, names.find_first_not_of(", \t"))).empty()) {
    const bool is_quoted = names.starts_with('"') || names.starts_with('\'');
    const auto name = is_quoted ? take_word(names) : take_until(names, ", \t");
    if (!name) return Section::bad;
    is_ours = is_ours || program.is_named(*name);
  }
  return is_ours ? Section::ours : Section::others;
}

}  // namespace

bool Settings::set(const Option& option, const Setting& setting, Writer& complaint) noexcept {
  Config scratch;
  if (!apply_option(option, setting.value, scratch, complaint)) return false;
  Setting& known = settings_[index_of(option)];
  if (setting.layer >= known.layer) known = setting;
  return true;
}

bool Settings::read_variable(std::string_view assignment, Writer& complaint) noexcept {
  std::string_view value = assignment;
  const std::string_view name = after(take_until(value, "="), option_prefix.size());
  const auto option = std::ranges::find(options(), name, &Option::name);
  // docker --env-file leaves them on. In a list they keep a word together.
  if (option != options().end() && !is_list(*option)) value = without_quotes(trim(value));
  if (trim(value).empty()) return true;
  complaint(Printable{assignment}, ": ");
  if (option != options().end()) return set(*option, {value, Layer::variable, {}, 0}, complaint);
  complain_of_option(name, option_prefix, complaint);
  return false;
}

bool Settings::read_line(std::string_view line, Setting setting, std::uint32_t section_line,
                         Writer& complaint) noexcept {
  if (line.starts_with("export ")) line = trim(after(line, line.find(' ')));
  // As the only word of a line.
  if (is_any_of(without_comment(line, "#;").value_or(""), {"off", "disable", "disabled"})) line = "ENABLED=0";
  const bool has_sign = first(line, line.find_first_of("=:")).find_first_of("#;<>") == std::string_view::npos &&
                        line.find_first_of("=:") != std::string_view::npos;
  std::string_view name = trim(take_until(line, has_sign ? "=:" : blanks));
  name = after_name(name, option_prefix).value_or(name);
  const Option* const option = find_option(name);
  if (option == nullptr || option->help.empty()) return complain_of_option(name, "", complaint), false;
  if (option->name == "CONFIG") return complaint("one settings file cannot name another"), false;
  const auto value = without_comment(trim(line), is_list(*option) ? "#" : "#;");
  if (!value) return complaint("a quote is not closed"), false;
  if (!has_sign && value->empty()) return complaint("expected ", option->name, " = a value"), false;
  const Setting& known = settings_[index_of(*option)];
  if (is_list(*option) && known.layer == setting.layer && known.line > section_line)
    return complaint("line ", known.line, " has given ", option->name, "; join the two with ;"), false;
  setting.value = without_quotes(*value);
  return set(*option, setting, complaint);
}

void Settings::read_file(const SettingsFile& file, const Program& program, Checked checked, Writer& problems) noexcept {
  if (file.text.find('\0') != std::string_view::npos)
    return void(problems(Printable{file.path}, ": it is not text; save it as UTF-8\n"));
  const Layer section_layer = file.layer == Layer::site ? Layer::site_section : Layer::own_section;
  Section section = Section::general;
  Settings unused;
  std::uint32_t number = 0, section_line = 0;
  std::size_t bad_lines = 0;
  for (std::string_view rest = file.text; !rest.empty();) {
    const std::string_view line = take_line(rest);
    ++number;
    if (line.empty() || line.starts_with('#') || line.starts_with(';') || line.starts_with("//")) continue;
    const bool is_heading = line.starts_with('['), is_in_force = section <= Section::ours;
    if (!is_heading && !is_in_force && checked == Checked::lines_in_force) continue;
    Text<KiB> complaint;
    if (is_heading) {
      section_line = number;
      if ((section = read_section(line, program)) != Section::bad) continue;
      complaint("expected [PROGRAM]; the lines below it are left out too");
    } else {
      const Setting setting{{}, section == Section::general ? file.layer : section_layer, file.path, number};
      if ((is_in_force ? *this : unused).read_line(line, setting, section_line, complaint)) continue;
    }
    if (++bad_lines <= max_named_lines || checked == Checked::all_lines)
      problems(Printable{file.path}, ':', number, ": ", Printable{first(line, 100)}, ": ", complaint.view(), '\n');
  }
  if (bad_lines > max_named_lines && checked != Checked::all_lines)
    problems(Printable{file.path}, ": ", bad_lines - max_named_lines,
             " more bad lines, which hugefirst doctor lists\n");
}

Setting Settings::of(const Option& option) const noexcept {
  const Setting &own = settings_[index_of(option)], &common = settings_[0];
  if (own.layer >= common.layer || own.value.empty()) return own;
  const bool is_off = parse_policy(common.value).value_or(Policy{}).is_off();
  return option.name.ends_with("_POLICY") || (option.name == "MAPPINGS" && is_off) ? Setting{} : own;
}

Config Settings::as_given() const noexcept {
  Config config;
  Text<1> ignored;
  for (const Option& option : options()) apply_option(option, of(option).value, config, ignored);
  config.are_plugins_defaults = of("HOOKS").layer != Layer::variable;
  return config;
}

Config Settings::config() const noexcept {
  const Config given = as_given();
  return given.is_enabled ? given : turned_off();
}

Config turned_off() noexcept {
  Config config;
  config.is_enabled = false;
  config.common_policy = Policy{HUGEFIRST_OFF};
  return config;
}

}  // namespace hf
