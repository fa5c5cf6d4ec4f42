#include "cli/attach/staging.hpp"

#include <sys/sendfile.h>
#include <unistd.h>

#include <cstring>

#include "cli/common/failure.hpp"
#include "cli/job/process_table.hpp"

namespace hf::cli {
namespace {

namespace fs = std::filesystem;

std::string view_of_files(const std::string& process) {
  std::error_code ignored;
  return fs::read_symlink(process + "/ns/mnt", ignored).string() +
         fs::read_symlink(process + "/root", ignored).string();
}

std::string path_in(const os::File& folder, const std::string& name) {
  return fmt::format("/proc/self/fd/{}/{}", folder.descriptor(), name);
}

}  // namespace

Staging::Folder::Folder(const std::string& root)
    : parent((root + "/tmp").c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW) {
  std::string path = path_in(parent, "hugefirst-XXXXXX");
  if (parent.error() != 0 || mkdtemp(path.data()) == nullptr)
    throw std::runtime_error(std::strerror(parent.error() != 0 ? parent.error() : errno));
  name = base_name(path);
  own.emplace(path.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
}

std::string Staging::folder_for(std::uint64_t pid) {
  const std::string process = fmt::format("/proc/{}", pid);
  // The last of its four is the one for files.
  const std::pair key(view_of_files(process), last_in_status(pid, "Uid"));
  if (key.first == view_of_files("/proc/self") && key.second == geteuid()) return output_;
  try {
    const auto [entry, is_new] = folders_.try_emplace(key, process + "/root");
    if (is_new && fchown(entry->second.own->descriptor(), static_cast<uid_t>(key.second), static_cast<gid_t>(-1)) != 0)
      throw std::runtime_error(std::strerror(errno));
    return "/tmp/" + entry->second.name;
  } catch (const std::runtime_error& error) {
    throw Failure(1, "cannot trace {}: it needs a folder in its own /tmp: {}", pid, error.what());
  }
}

// Only what the folder's owner has written: a link might lead to a file that only this command may read.
void Staging::fetch_file(const Folder& folder, const std::string& name) const {
  const os::File source(path_in(*folder.own, name).c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK);
  struct stat status {};
  if (fstat(source.descriptor(), &status) != 0 || !S_ISREG(status.st_mode) || status.st_nlink != 1) return;
  const fs::path path = output_ / name;
  const os::File target(path.c_str(), O_WRONLY | O_CREAT | O_EXCL, 0600);
  ssize_t sent = -1;
  while (target.error() == 0 && (sent = sendfile(target.descriptor(), source.descriptor(), nullptr, GiB)) > 0) {
  }
  if (sent < 0) {
    throw Failure(1, "cannot write to {}: {}; the trace stays in the process's /tmp/{}", printable(path.string()),
                  std::strerror(target.error() != 0 ? target.error() : errno), folder.name);
  }
  unlinkat(folder.own->descriptor(), name.c_str(), 0);
}

void Staging::fetch() {
  for (const auto& [key, folder] : folders_) {
    std::vector<std::string> names;
    os::for_each_name(*folder.own, [&](std::string_view name) { names.emplace_back(name); });
    for (const std::string& name : names) fetch_file(folder, name);
    unlinkat(folder.parent.descriptor(), folder.name.c_str(), AT_REMOVEDIR);
  }
  folders_.clear();
}

}  // namespace hf::cli
