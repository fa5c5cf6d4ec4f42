#include "cli/preflight.hpp"

#include <elf.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <cstring>
#include <fstream>
#include <vector>

#include "cli/failure.hpp"
#include "core/rule.hpp"
#include "os/machine.hpp"

namespace hf::cli {
namespace {

template <class Struct>
bool read_at(std::ifstream& file, std::uint64_t offset, Struct& value) {
  file.seekg(static_cast<std::streamoff>(offset));
  return static_cast<bool>(file.read(reinterpret_cast<char*>(&value), sizeof value));
}

std::optional<std::string_view> privilege_obstacle(const std::filesystem::path& program) {
  struct stat file {};
  struct statvfs mount {};
  if (stat(program.c_str(), &file) != 0 || (statvfs(program.c_str(), &mount) == 0 && (mount.f_flag & ST_NOSUID) != 0)) {
    return std::nullopt;
  }
  if ((file.st_mode & S_ISUID) != 0 && file.st_uid != getuid()) return "is setuid";
  if ((file.st_mode & S_ISGID) != 0 && file.st_gid != getgid()) return "is setgid";
  if (getuid() != 0 && getxattr(program.c_str(), "security.capability", nullptr, 0) > 0) return "has file capabilities";
  return std::nullopt;
}

std::optional<std::string_view> format_obstacle(const std::filesystem::path& program) {
  std::ifstream file(program, std::ios::binary);
  Elf64_Ehdr header{};
  if (!read_at(file, 0, header) || std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0) return std::nullopt;
  if (header.e_ident[EI_CLASS] != ELFCLASS64 || header.e_machine != arch::elf_machine) {
    static const std::string foreign = fmt::format("is not an {} program", arch::name);
    return foreign;
  }
  // The loader has no interpreter either, and can be run with a program as its argument.
  if (program.filename().string().starts_with("ld-linux")) return std::nullopt;
  Elf64_Phdr segment{};
  for (unsigned i = 0; i < header.e_phnum && read_at(file, header.e_phoff + i * sizeof segment, segment); ++i) {
    if (segment.p_type == PT_INTERP) return std::nullopt;
  }
  return "is statically linked";
}

std::filesystem::path interpreter_or_self(const std::filesystem::path& program) {
  std::array<char, 256> line{};
  std::ifstream(program, std::ios::binary).read(line.data(), line.size() - 1);
  std::string_view rest = line.data();
  if (!rest.starts_with("#!")) return program;
  rest = trim(after(rest, 2));
  return take_until(rest, blanks);
}

bool uses_huge_only_on_host(const Config& config) {
  std::string_view list = config.rules;
  for (std::string_view text; !(text = take_entry(list)).empty();) {
    Rule rule;
    parse_rule(text, rule);
    if (rule.match.admits_host() && rule.policy.value_or(Policy{}).page_rule() == PageRule::huge_only) return true;
  }
  return config.policy(Space::host).page_rule() == PageRule::huge_only;
}

}  // namespace

std::optional<std::string> preload_obstacle(const std::filesystem::path& program) {
  const std::filesystem::path binary = interpreter_or_self(program);
  auto obstacle = privilege_obstacle(binary);
  if (!obstacle) obstacle = format_obstacle(binary);
  if (!obstacle) return std::nullopt;
  return fmt::format("{} {}", printable(binary.string()), *obstacle);
}

std::optional<std::string> huge_only_obstacle(const Config& config) {
  if (!uses_huge_only_on_host(config)) return std::nullopt;
  std::vector<std::string_view> reasons;
  for (const PageSource source : config.page_sources) {
    // Pages that are larger than a granule serve the blocks that a rule picks, but not every small one.
    const bool suits_some = source == PageSource::thp && machine::thp_page_bytes() != 0 &&
                            config.policy(Space::host).page_rule() != PageRule::huge_only;
    const auto reason = machine::why_unavailable(source);
    if (!reason || suits_some) return std::nullopt;
    reasons.push_back(*reason);
  }
  return fmt::format("{}", fmt::join(reasons, ", and "));
}

}  // namespace hf::cli
