#include "os/path_template.hpp"

#include "os/file.hpp"

namespace hf {

namespace {

void put_plain(std::string_view name, Writer& path) noexcept {
  for (const char letter : name) path(letter > ' ' && letter <= '~' && letter != '/' ? letter : '_');
}

}  // namespace

std::string_view take_home(std::string_view path, std::string_view home, Writer& out) noexcept {
  const std::string_view start = first(path, path.find('/'));
  if (home.empty() || (start != "~" && start != "$HOME" && start != "${HOME}")) return path;
  out(home);
  return after(path, start.size());
}

int make_folders(char* path) noexcept {
  int error = os::make_folder(path), first_error = 0;
  if (error != ENOENT) return error == EEXIST ? 0 : error;
  for (char* at = path + 1; *at != '\0'; ++at) {
    if (*at != '/') continue;
    *at = '\0';
    error = os::make_folder(path);
    *at = '/';
    // A folder that is there may be refused for another reason, but then the next is not missing its parent.
    if (error != ENOENT) first_error = error == EEXIST ? 0 : error;
  }
  error = os::make_folder(path);
  return error == EEXIST ? 0 : error == ENOENT && first_error != 0 ? first_error : error;
}

void add_own_name(std::string_view program, const Identity& identity, Writer& folder) noexcept {
  put_plain(first(program, 63), folder.view().ends_with('/') ? folder : folder('/'));
  put_plain(identity.hostname, folder('-'));
  folder('-', identity.pid, '-');
}

int begin_own_file(std::string_view program, const Identity& identity, Writer& folder) noexcept {
  const int error = make_folders(const_cast<char*>(folder.c_str()));
  if (error == 0) add_own_name(program, identity, folder);
  return error;
}

void expand_path(std::string_view pattern, const Identity& identity, Writer& path) noexcept {
  const std::size_t size = pattern.size();
  pattern = take_home(pattern, identity.home, path);
  if (pattern.size() == size && !pattern.starts_with('/') && !identity.folder.empty()) path(identity.folder, '/');
  while (!pattern.empty()) {
    path(take_until(pattern, "%"));
    if (pattern.starts_with('p')) path(identity.pid);
    if (pattern.starts_with('h')) path(identity.hostname);
    if (pattern.starts_with('r')) path(identity.rank);
    if (pattern.starts_with('%')) path('%');
    for (const BatchField& field : batch_fields) {
      if (pattern.starts_with(field.letter)) path((identity.job.*field.member).value_or(0));
    }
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
