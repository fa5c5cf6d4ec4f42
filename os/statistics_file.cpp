#include "os/statistics_file.hpp"

#include <unistd.h>

#include <array>

#include "core/size.hpp"
#include "os/descriptors.hpp"
#include "os/file.hpp"

namespace hf {
namespace {

// The start of a statistics file, which says whose it is.
class Heading {
 public:
  explicit Heading(const os::File& file) noexcept : text_(os::read_rest(file, buffer_)) {}

  std::optional<std::uint64_t> number(std::string_view key) const noexcept {
    std::string_view rest = after(text_, text_.find(Text<32>("\n  \"", key, "\": ").view()));
    take_until(rest, ":");
    return parse_number(trim(take_until(rest, ",")));
  }

  bool is_of(const Identity& identity) const noexcept {
    return number("pid") == identity.pid && number("rank").value_or(0) == identity.rank;
  }

  bool is_of_other_task(const BatchJob& job) const noexcept {
    return number("array_job_id") == job.array && number("array_task_id").value_or(*job.task) != job.task;
  }

 private:
  std::array<char, KiB> buffer_{};
  std::string_view text_;
};

// /dev/stdout may stand for a file that the program has written to.
std::optional<int> standard_stream(const struct stat& target) noexcept {
  for (const int descriptor : {STDOUT_FILENO, STDERR_FILENO}) {
    struct stat stream {};
    if (os::file_status(descriptor, stream) == 0 && target.st_dev == stream.st_dev && target.st_ino == stream.st_ino)
      return descriptor;
  }
  return std::nullopt;
}

// A partial record is written inside malloc, which must not wait for another process's lease or lock. The next one will
// do.
int flags_for(Stage stage) noexcept { return stage == Stage::partial ? O_NONBLOCK : 0; }

int write_file(const Writer& path, int flags, std::string_view text) noexcept {
  if (path.overflowed()) return ENAMETOOLONG;
  return os::with_own_descriptors([&] {
    const os::File file(path.c_str(), O_WRONLY | O_CREAT | flags, 0666);
    return file.error() != 0 ? file.error() : overwrite(file.descriptor(), text);
  });
}

int write_into_folder(const Author& author, Stage stage, std::string_view json, Writer& path) noexcept {
  const std::size_t folder_size = path.view().size();
  int error = begin_own_file(author.program, author.identity, path);
  if (error != 0) return error;
  const auto name_partial = [&] {
    add_own_name("unfinished", author.identity, path.cut(folder_size));
    path(author.start_ticks, ".json");
  };
  if (stage == Stage::partial) return name_partial(), write_file(path, flags_for(stage), json);
  const auto name_last = [&](unsigned number) {
    add_own_name(author.program, author.identity, path.cut(folder_size));
    path(number, ".json");
  };
  unsigned number = 1;
  while (name_last(number), (error = write_file(path, O_EXCL, json)) == EEXIST) ++number;
  if (error != 0) return error;
  name_partial();
  os::remove_file(path.c_str());
  name_last(number);
  return 0;
}

void add_to_name(std::string_view word, std::uint64_t number, Writer& path) noexcept {
  const std::string_view extension = path.view().ends_with(".json") ? ".json" : "";
  path.cut(path.view().size() - extension.size())('.', word, number, extension);
}

// Only a task that finds another's file takes a new name, since a script may have put the task's number in this one.
Written write_as_task(const BatchJob& job, Stage stage, std::string_view json, Writer& path) noexcept {
  {
    const os::File file(path.c_str(), O_RDWR | O_CREAT | flags_for(stage), 0666);
    if (file.error() != 0) return {file.error()};
    struct flock whole {};
    whole.l_type = F_WRLCK;
    const long locked = os::call(SYS_fcntl, file.descriptor(), stage == Stage::partial ? F_SETLK : F_SETLKW, &whole);
    if (locked == -EAGAIN || locked == -EACCES) return {EAGAIN};
    if (!Heading(file).is_of_other_task(job)) {
      os::call(SYS_lseek, file.descriptor(), 0L, SEEK_SET);
      return {overwrite(file.descriptor(), json)};
    }
  }
  add_to_name("task", *job.task, path);
  return {write_file(path, flags_for(stage), json), true};
}

}  // namespace

int overwrite(int descriptor, std::string_view text) noexcept {
  const int error = os::write_all(descriptor, text);
  if (error == 0 && os::call(SYS_lseek, descriptor, 0L, SEEK_END) > static_cast<long>(text.size()))
    os::call(SYS_ftruncate, descriptor, text.size());
  return error;
}

Written write_statistics(std::string_view pattern, const Author& author, Stage stage, std::string_view json,
                         Writer& path) noexcept {
  const Identity& identity = author.identity;
  expand_path(pattern, identity, path);
  if (path.overflowed()) return {ENAMETOOLONG};
  struct stat status {};
  const bool exists = os::file_status(path.c_str(), status) == 0;
  if (pattern.ends_with('/') || (exists && S_ISDIR(status.st_mode)))
    return {write_into_folder(author, stage, json, path)};
  // A forked child would overwrite its parent's file, and a rank that of the others.
  if (author.is_forked && !has_field(pattern, 'p')) return {.is_file = false};
  const auto stream = exists ? standard_stream(status) : std::nullopt;
  if (stream || (exists && !S_ISREG(status.st_mode)) || pattern.starts_with("/dev/std") ||
      pattern.starts_with("/dev/fd/")) {
    if (stage == Stage::partial) return {.is_file = false};
    return {.error = stream ? os::write_all(*stream, json) : write_file(path, O_TRUNC, json), .is_file = false};
  }
  if (!exists && has_fields(pattern)) {
    char* const slash = const_cast<char*>(path.c_str()) + path.view().rfind('/');
    *slash = '\0';
    const int error = make_folders(const_cast<char*>(path.c_str()));
    *slash = '/';
    if (error != 0) return {error};
  }
  const auto is_own_file = [&] {
    return os::with_own_descriptors(
        [&] { return Heading(os::File(path.c_str(), O_RDONLY | flags_for(stage))).is_of(identity); });
  };
  // Processes on two hosts can have one pid.
  if (identity.rank != 0 && identity.ranks > 1 && !has_field(pattern, 'r') &&
      (!has_field(pattern, 'p') || (exists && !is_own_file()))) {
    add_to_name("rank", identity.rank, path);
  }
  const bool may_meet_tasks = identity.job.task && !has_field(pattern, 'a') && !has_field(pattern, 'j');
  if (!may_meet_tasks) return {write_file(path, flags_for(stage), json)};
  return os::with_own_descriptors([&] { return write_as_task(identity.job, stage, json, path); });
}

}  // namespace hf
