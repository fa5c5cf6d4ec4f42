#include "cli/launch/preflight.hpp"

#include <elf.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <climits>
#include <cstring>
#include <fstream>
#include <vector>

#include "cli/common/failure.hpp"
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

bool uses_huge_only_on_host(const Config& config) {
  std::string_view list = config.rules;
  for (std::string_view text; !(text = take_entry(list)).empty();) {
    Rule rule;
    parse_rule(text, rule);
    if (rule.match.program.empty() && rule.match.admits_host() &&
        rule.policy.value_or(Policy{}).page_rule() == PageRule::huge_only)
      return true;
  }
  return config.policy(Space::host).page_rule() == PageRule::huge_only;
}

}  // namespace

std::filesystem::path interpreter_or_self(const std::filesystem::path& program) {
  std::array<char, 256> line{};
  std::ifstream(program, std::ios::binary).read(line.data(), line.size() - 1);
  std::string_view rest = line.data();
  if (!rest.starts_with("#!")) return program;
  rest = trim(after(rest, 2));
  return take_until(rest, blanks);
}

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

std::optional<std::string> output_obstacle(std::string_view pattern, bool is_folder, const Identity& identity) {
  // Up to the part that depends on the process.
  if (has_field(pattern, 'p')) {
    pattern = first(pattern, pattern.rfind('/', pattern.find("%p")) + 1);
    is_folder = true;
  }
  Text<2 * PATH_MAX> expanded;
  expand_path(pattern, identity, expanded);
  std::string folder(expanded.view());
  const auto refusal = [&](int error) {
    return error == 0 ? std::nullopt : std::optional(fmt::format("{}: {}", printable(folder), std::strerror(error)));
  };
  struct stat status {};
  const bool exists = stat(folder.c_str(), &status) == 0;
  is_folder = is_folder || pattern.ends_with('/') || (exists && S_ISDIR(status.st_mode));
  if (!is_folder && (pattern.starts_with("/dev/std") || pattern.starts_with("/dev/fd/"))) return std::nullopt;
  if (!is_folder && exists) return refusal(access(folder.c_str(), W_OK) == 0 ? 0 : errno);
  if (!is_folder && errno != ENOENT) return refusal(errno);
  if (!is_folder) folder.erase(folder.rfind('/') + 1);
  if (!exists && (is_folder || has_fields(pattern))) {
    if (const int error = make_folders(folder.data())) return refusal(error);
  }
  // One rank asks in earnest, since root is told yes even of /proc, and a full disk is not noticed.
  if (identity.rank != 0) return refusal(access((folder + "/.").c_str(), W_OK | X_OK) == 0 ? 0 : errno);
  std::string trial = folder + "/.hugefirst-XXXXXX";
  const int descriptor = mkstemp(trial.data());
  if (descriptor < 0) return refusal(errno);
  const int error = os::write_all(descriptor, "\n");
  unlink(trial.c_str());
  close(descriptor);
  return refusal(error);
}

std::optional<std::string> debugger_name() {
  std::array<char, 4 * KiB> buffer{};
  std::string_view status = os::read_file("/proc/self/status", buffer);
  status = after(status, status.find("\nTracerPid:"));
  take_until(status, ":");
  const std::string path = fmt::format("/proc/{}/comm", trim(take_until(status, "\n")));
  const std::string name(trim(os::read_file(path.c_str(), buffer)));
  return name.find("gdb") != std::string::npos || name.starts_with("lldb") ? std::optional(name) : std::nullopt;
}

}  // namespace hf::cli
