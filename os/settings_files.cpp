#include "os/settings_files.hpp"

#include "os/file.hpp"
#include "os/libc.hpp"
#include "os/path_template.hpp"

namespace hf {
namespace {

SettingsFile read_settings(const char* path, Layer layer, std::span<char> buffer, Writer& problems) noexcept {
  const auto refuse = [&](const auto&... cause) {
    problems("cannot read ", Printable{path}, ": ", cause..., '\n');
    return SettingsFile{};
  };
  const os::File file(path, O_RDONLY | O_NONBLOCK);
  if (file.error() == ENOENT && layer == Layer::site) return {};
  struct stat status {};
  const int error = file.error() != 0 ? file.error() : os::file_status(file.descriptor(), status);
  if (error != 0) return refuse(libc::error_text(error));
  if (S_ISCHR(status.st_mode)) return {};
  // Each process reads it, and a pipe would serve only the first.
  if (!S_ISREG(status.st_mode)) return refuse("it is not a regular file");
  const std::string_view text = os::read_rest(file, buffer);
  if (text.size() > max_settings_bytes) return refuse("it is over ", Bytes{max_settings_bytes});
  return {path, text, layer};
}

}  // namespace

SettingsFile SettingsFiles::read_sites(Writer& problems) noexcept {
  return read_settings(site_settings_path, Layer::site, sites_, problems);
}

SettingsFile SettingsFiles::read_own(std::string_view path, std::string_view home, Writer& problems) noexcept {
  if (path.empty()) return {};
  Writer whole(own_path_);
  return read_settings(whole(take_home(path, home, whole)).c_str(), Layer::own, own_, problems);
}

}  // namespace hf
