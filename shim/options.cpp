#include "shim/options.hpp"

#include <dlfcn.h>
#include <sys/auxv.h>

#include <algorithm>
#include <utility>

#include "os/loader.hpp"
#include "os/settings_files.hpp"
#include "os/warn.hpp"
#include "runtime/config.hpp"
#include "runtime/process.hpp"

// The hugefirst command defines it.
extern "C" [[gnu::weak, gnu::visibility("default")]] const char hugefirst_is_command;

namespace hf {
namespace {

constinit SettingsFiles settings_files;

// Servers overwrite their environment to change the name that ps shows.
std::string_view private_copy(std::string_view text) noexcept {
  static constinit std::array<char, 8 * max_option_bytes> storage{};
  static constinit std::size_t used = 0;
  if (text.size() > max_option_bytes + 64 || text.size() > storage.size() - used) return text;
  char* const copy = storage.data() + std::exchange(used, used + text.size());
  std::ranges::copy(text, copy);
  return {copy, text.size()};
}

[[gnu::noinline]] void read_variable(std::string_view assignment, Settings& settings) noexcept {
  Complaint complaint;
  if (!settings.read_variable(private_copy(assignment), complaint)) warn(complaint.view(), " (ignored)");
}

[[gnu::noinline]] void read_files(char** environment, Settings& settings) noexcept {
  const Config given = settings.as_given();
  if (!given.reads_settings_files) return;
  Complaint problems;
  const std::string_view home = given.settings_path.empty() ? "" : variable_in(environment, "HOME");
  for (const SettingsFile& file :
       {settings_files.read_sites(problems), settings_files.read_own(given.settings_path, home, problems)}) {
    if (!file.text.empty()) settings.read_file(file, process::program(), Settings::Checked::lines_in_force, problems);
  }
  // The caller of a setuid program chooses where its standard error leads.
  if (environment == nullptr || problems.view().empty() || !settings.as_given().is_enabled) return;
  for (std::string_view lines = problems.view(); !lines.empty();) warn(take_until(lines, "\n"), " (ignored)");
}

// One from /etc/ld.so.preload, behind another from LD_PRELOAD.
bool is_second_copy() noexcept {
  const std::string_view first_copy = loader::module_path(loader::symbol(RTLD_DEFAULT, "hugefirst_version"));
  return base_name(first_copy).starts_with("libhugefirst") &&
         first_copy != loader::module_path(reinterpret_cast<const void*>(&is_second_copy));
}

}  // namespace

void read_options(char** environment) noexcept {
  if (is_second_copy()) return void(config = turned_off());
  const bool is_privileged = getauxval(AT_SECURE) != 0;
  if (is_privileged) environment = nullptr;
  Settings settings;
  for (char** entry = environment; entry != nullptr && *entry != nullptr; ++entry) {
    if (std::string_view(*entry).starts_with(option_prefix)) read_variable(*entry, settings);
  }
  read_files(environment, settings);
  config = settings.config();
  if (!is_privileged && &hugefirst_is_command == nullptr) return;
  // These write files or load code. A setuid program's caller could choose where, and the command would overwrite the
  // statistics of the job that it has run.
  config.plugins = config.statistics_path = config.trace_folder = config.run_folder = config.device_group = {};
  config.prints_summary = config.is_live = false;
}

}  // namespace hf
