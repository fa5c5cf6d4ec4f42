#include "shim/record.hpp"

#include <sys/file.h>
#include <sys/mman.h>
#include <sys/shm.h>

#include <cstring>

#include "os/descriptors.hpp"
#include "os/libc.hpp"
#include "os/memory.hpp"
#include "os/warn.hpp"
#include "runtime/config.hpp"
#include "runtime/own_record.hpp"
#include "runtime/process.hpp"

namespace hf::record {
namespace {

using Path = Text<sizeof own_record.file>;

constinit std::array<std::uint64_t, sizeof(ProcessRecord) / 8> saved{};
constinit bool is_shared = false;

Path path_of(long pid) noexcept { return Path(config.run_folder, '/', records_folder, '/', pid); }

[[gnu::no_sanitize("thread")]] void save() noexcept {
  const auto* const words = reinterpret_cast<const volatile std::uint64_t*>(&own_record);
  for (std::size_t i = 0; i < saved.size(); ++i) saved[i] = words[i];
}

void restore() noexcept { std::memcpy(static_cast<void*>(&own_record), saved.data(), sizeof saved); }

// In the place of the record, or with null anywhere. Returns null on failure.
ProcessRecord* attach_segment(ProcessRecord* place) noexcept {
  const long segment = os::call(SYS_shmget, IPC_PRIVATE, ProcessRecord::segment_bytes, 0600);
  const long result = segment < 0 ? segment : os::call(SYS_shmat, segment, place, place != nullptr ? SHM_REMAP : 0);
  if (segment >= 0) os::call(SYS_shmctl, segment, IPC_RMID, nullptr);
  if (result >= 0) return static_cast<ProcessRecord*>(to_pointer(static_cast<std::uintptr_t>(result)));
  warn("hugefirst top will not see this process: System V shared memory: ",
       libc::error_text(static_cast<int>(-result)));
  return nullptr;
}

void show_to_top() noexcept {
  save();
  if (attach_segment(&own_record) == nullptr) return;
  restore();
  is_shared = true;
}

// It is written out first, since a store into a hole raises SIGBUS when the disk is full.
bool map_file(const char* path, std::string_view text) noexcept {
  os::remove_file(path);
  const os::File file(path, O_RDWR | O_CREAT | O_EXCL, 0600);
  save();
  return os::write_all(file.descriptor(), {reinterpret_cast<const char*>(saved.data()), sizeof saved}) == 0 &&
         os::call(SYS_lseek, file.descriptor(), page_bytes, SEEK_SET) >= 0 &&
         os::write_all(file.descriptor(), text) == 0 &&
         os::call(SYS_mmap, &own_record, page_bytes, long{PROT_READ | PROT_WRITE}, long{MAP_SHARED | MAP_FIXED},
                  long{file.descriptor()}, 0L) >= 0;
}

}  // namespace

void start() noexcept {
  if (!config.reports()) return;
  own_record.mark = ProcessRecord::known_mark;
  if (const auto place = process::place()) own_record.rank_plus_one = place->rank + 1;
  for (const Space space : spaces) own_record.policies[space] = config.policy(space).value;
  if (config.is_live && config.run_folder.empty()) show_to_top();
}

void prepare_fork() noexcept {
  if (is_shared) save();
}

void restart_in_child() noexcept {
  if (!std::exchange(is_shared, false)) return;
  os::call(SYS_mmap, &own_record, page_bytes, long{PROT_READ | PROT_WRITE},
           long{MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED}, -1L, 0L);
  restore();
  own_record.seen = {};
  own_record.sampled_resident_bytes = own_record.sampled_huge_bytes = 0;
  if (config.is_live && config.run_folder.empty()) show_to_top();
}

void move_to_file(std::string_view text) noexcept {
  const Path path = path_of(os::call(SYS_getpid));
  is_shared = !path.overflowed() && os::with_own_descriptors([&] { return map_file(path.c_str(), text); });
  if (!config.is_live) return;
  if (!is_shared) return show_to_top();
  if (ProcessRecord* const sign = attach_segment(nullptr)) {
    os::advise(sign, page_bytes, MADV_DONTFORK);
    Writer{sign->file}(path.view());
    sign->mark = ProcessRecord::known_mark;
  }
}

void remove_file() noexcept {
  const Path path = path_of(os::call(SYS_getpid));
  os::with_own_descriptors([&] {
    const os::File file(path.c_str(), O_RDONLY);
    os::call(SYS_flock, file.descriptor(), LOCK_EX);
    os::remove_file(path.c_str());
  });
}

// It takes no descriptor and no lock, since programs wait in signal handlers.
void note_ending(pid_t child, int wait_status) noexcept {
  if (config.run_folder.empty() || os::sandbox::is_confined()) return;
  Path path = path_of(child);
  if (struct stat status{}; os::file_status(path.c_str(), status) == 0)
    os::call(SYS_symlinkat, Text<16>(wait_status).c_str(), AT_FDCWD, path(ending_extension).c_str());
}

}  // namespace hf::record
