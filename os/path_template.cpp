#include "os/path_template.hpp"

#include "os/file.hpp"

namespace hf {

namespace {

void put_plain(std::string_view name, Writer& path) noexcept {
  for (const char letter : name) path(letter > ' ' && letter <= '~' && letter != '/' ? letter : '_');
}

void make_folders(char* path) noexcept {
  if (os::make_folder(path) != ENOENT) return;
  for (char* at = path + 1; *at != '\0'; ++at) {
    if (*at != '/') continue;
    *at = '\0';
    os::make_folder(path);
    *at = '/';
  }
  os::make_folder(path);
}

}  // namespace

void begin_own_file(std::string_view program, const Identity& identity, Writer& folder) noexcept {
  make_folders(const_cast<char*>(folder.c_str()));
  put_plain(first(program, 63), folder.view().ends_with('/') ? folder : folder('/'));
  put_plain(identity.hostname, folder('-'));
  folder('-', identity.pid, '-');
}

void expand_path(std::string_view pattern, const Identity& identity, Writer& path) noexcept {
  while (!pattern.empty()) {
    path(take_until(pattern, "%"));
    if (pattern.starts_with('p')) path(identity.pid);
    if (pattern.starts_with('h')) path(identity.hostname);
    if (pattern.starts_with('r')) path(identity.rank);
    if (pattern.starts_with('%')) path('%');
    pattern = after(pattern, 1);
  }
}

bool has_field(std::string_view pattern, char letter) noexcept {
  for (take_until(pattern, "%"); !pattern.empty(); take_until(pattern, "%")) {
    if (pattern.starts_with(letter)) return true;
    pattern.remove_prefix(1);
  }
  return false;
}

}  // namespace hf
