#include "trace/file.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <linux/fs.h>
#include <atomic>
#include <climits>
#include <cstring>

#include "os/descriptors.hpp"
#include "os/file.hpp"
#include "os/libc.hpp"
#include "os/memory.hpp"
#include "os/peek.hpp"
#include "os/warn.hpp"
#include "trace/compressor.hpp"
#include "trace/description.hpp"
#include "trace/folder.hpp"
#include "trace/kept_segments.hpp"
#include "trace/lock.hpp"
#include "trace/reserve.hpp"
#include "trace/settings.hpp"

namespace hf::trace::file {
namespace {

using Bytes = std::span<const std::uint8_t>;

struct State {
  os::Mutex mutex;
  std::atomic<bool> is_open, is_full;
  FileHeader header;
  FileHeader* mapped_header;  // Never touched directly: see os::write_memory.
  ino_t inode;
  long pid;
  std::chrono::nanoseconds start;
  std::size_t buffer_bytes, older_bytes, generation, process_bytes, files;
  std::size_t share_bytes, needed_bytes, length_at_pruning;  // Under TRACE_LIMIT.
  KeptSegments names;
  Compressor compressor;
  std::array<char, PATH_MAX> path, other_path, older_path;
  std::array<std::uint8_t, description::max_bytes> process_segment;
};

constinit State* state = nullptr;

template <class Value>
std::string_view bytes_of(const Value& value) noexcept {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

constexpr std::size_t whole_bytes(std::size_t payload_bytes) noexcept {
  return sizeof(SegmentHeader) + round_up(payload_bytes, 8);
}

// Zeros make up the length. They are written, not skipped: a store into a hole raises SIGBUS when the disk is full.
int write_segment(int descriptor, SegmentKind kind, std::size_t length, Bytes payload) noexcept {
  static constinit std::array<char, 16 * KiB> zeros{};
  const SegmentHeader header{kind, static_cast<std::uint32_t>(length), checksum(kind, length, payload)};
  std::array<std::string_view, 3 + 2 * max_stream_bytes / zeros.size()> parts{
      bytes_of(header), {reinterpret_cast<const char*>(payload.data()), payload.size()}};
  std::size_t count = 2;
  for (std::size_t left = round_up(length, 8) - payload.size(); left != 0; left -= parts[count++].size())
    parts[count] = {zeros.data(), std::min(left, zeros.size())};
  return os::write_all(descriptor, std::span(parts).first(count));
}

// The result of mmap, or minus the error.
long map_range(int descriptor, std::size_t offset, std::size_t length) noexcept {
  const std::size_t skipped = offset % page_bytes;
  const long start = os::call(SYS_mmap, os::place_apart(skipped + length), skipped + length,
                              long{PROT_READ | PROT_WRITE}, long{MAP_SHARED}, long{descriptor}, offset - skipped);
  if (start < 0) return start;
  os::call(SYS_madvise, start, skipped + length, MADV_DONTFORK);
  return start + static_cast<long>(skipped);
}

// Leaves room for the chunk that fills it.
std::size_t full_bytes() noexcept { return saturating_minus(state->share_bytes / 2, 2 * limited_stream_bytes()); }

// So that a quarter of each file is left for events.
std::size_t limit_for(std::size_t checkpoint_bytes) noexcept {
  return (checkpoint_bytes + 2 * limited_stream_bytes()) * 8 / 3 + 4 * limited_stream_bytes();
}

bool publish_header() noexcept {
  return os::write_memory({{{&state->header, sizeof(FileHeader)}}}, {{{state->mapped_header, sizeof(FileHeader)}}});
}

// The processes that are running share the limit. One whose live blocks need more than its share takes that.
void take_share(std::size_t checkpoint_bytes) noexcept {
  const std::size_t share_bytes = folder::prune(state->path.data(), settings.limit_bytes);
  if (checkpoint_bytes != 0) state->needed_bytes = limit_for(checkpoint_bytes);
  state->share_bytes = std::min(std::max(share_bytes, state->needed_bytes), settings.limit_bytes);
  state->length_at_pruning = state->header.length;
}

void stop_while_locked(int error, std::size_t checkpoint_bytes = 0) noexcept {
  if (!state->is_open.exchange(false)) return;
  state->header.error = static_cast<std::uint64_t>(error);
  state->header.ending = Ending::stopped;
  publish_header();
  if (settings.is_late) return;
  const std::size_t advised = round_up(2 * std::max(limit_for(checkpoint_bytes), settings.limit_bytes), MiB);
  const Text<160> too_small("the limit is ", hf::Bytes{settings.limit_bytes},
                            ", which is too small for the live blocks and their stacks; try HUGEFIRST_TRACE_LIMIT=",
                            advised / MiB, "M or more");
  warn("tracing stopped, and ", Printable{state->path.data()}, " is cut here: ",
       error == limit_too_small ? too_small.c_str()
       : error == EFAULT        ? "it has been truncated, or the disk is full"
                                : libc::error_text(error));
}

void remove_older() noexcept {
  if (std::exchange(state->older_bytes, 0) != 0) os::remove_file(state->older_path.data());
}

// Whether the file may grow to this length. The rest is for what the parent of a killed process adds.
bool make_room_for(std::size_t length) noexcept {
  if (!is_limited()) return true;
  if (length > state->length_at_pruning + state->share_bytes / 16) take_share(0);
  const std::size_t limit = saturating_minus(settings.limit_bytes, 64);
  if (length + state->older_bytes > saturating_minus(state->share_bytes, 64)) remove_older();
  state->is_full = length >= full_bytes();
  return length <= limit;
}

ino_t inode_of(const os::File& file) noexcept {
  struct stat status {};
  os::file_status(file.descriptor(), status);
  return status.st_ino;
}

// Gives `use` the file if it is still the one that we made. Both return an error, or 0.
template <class Use>
int with_file(const char* path, ino_t inode, Use use) noexcept {
  return os::with_own_descriptors([&] {
    const os::File file(path, O_RDWR | O_NOFOLLOW | O_NONBLOCK);
    return file.error() != 0 ? file.error() : inode_of(file) != inode ? ESTALE : use(file);
  });
}

int write_segment_at(const os::File& file, std::size_t offset, SegmentKind kind, std::size_t length,
                     Bytes payload) noexcept {
  const long moved = os::call(SYS_lseek, file.descriptor(), offset, SEEK_SET);
  return moved < 0 ? static_cast<int>(-moved) : write_segment(file.descriptor(), kind, length, payload);
}

// `then` is given the open file and the payload's offset, and returns an error or 0.
template <class Then>
bool append_and(SegmentKind kind, std::size_t length, Bytes payload, Then then) noexcept {
  const Held held;
  if (!is_open()) return false;
  const std::uint64_t offset = state->header.length;
  const int error = with_file(state->path.data(), state->inode, [&](const os::File& file) {
    // Whatever follows a hole would be lost.
    if (struct stat status{}; os::file_status(file.descriptor(), status) == 0 && std::cmp_less(status.st_size, offset))
      return EFAULT;
    if (!make_room_for(offset + whole_bytes(length))) return int{limit_too_small};
    const int unwritten = write_segment_at(file, offset, kind, length, payload);
    return unwritten != 0 ? unwritten : then(file.descriptor(), offset + sizeof(SegmentHeader));
  });
  if (error == 0) state->header.length = offset + whole_bytes(length);
  if (error != 0 || !publish_header()) stop_while_locked(error != 0 ? error : EFAULT, offset);
  return is_open();
}

FileHeader header_for(std::size_t length) noexcept {
  FileHeader header{{}, format, Ending::open, length, 0};
  std::ranges::copy(magic, header.mark.begin());
  return header;
}

mode_t file_mode() noexcept { return S_IRUSR | S_IWUSR | (is_limited() ? folder::prunable_bit : 0); }

// Writes the header where the file stands, and maps it.
int adopt(const os::File& file, const FileHeader& header, FileHeader*& mapped_header) noexcept {
  const int error = os::write_all(file.descriptor(), bytes_of(header));
  const long mapped = error == 0 ? map_range(file.descriptor(), 0, sizeof header) : -error;
  if (mapped >= 0) mapped_header = static_cast<FileHeader*>(to_pointer(static_cast<std::uintptr_t>(mapped)));
  return static_cast<int>(-std::min(mapped, 0L));
}

Bytes process_segment() noexcept { return {state->process_segment.data(), state->process_bytes}; }

int begin(const os::File& file) noexcept {
  Output out{state->process_segment.data()};
  // A report lines the processes up by these two, so nothing slow may come between them.
  state->start = os::monotonic_time();
  description::describe(os::microseconds_since_1970(), out);
  const std::size_t size = state->process_bytes = static_cast<std::size_t>(out.cursor - state->process_segment.data());
  state->inode = inode_of(file);
  int error = adopt(file, state->header = header_for(sizeof(FileHeader) + whole_bytes(size)), state->mapped_header);
  if (error == 0) error = write_segment(file.descriptor(), SegmentKind::process, size, process_segment());
  if (error != 0) os::remove_file(state->path.data());
  return error;
}

// Copies the file with each buffer turned into a chunk. Returns the copy's length, or 0.
std::size_t copy_compressed(const os::File& source, const os::File& target, std::uint8_t* scratch) noexcept {
  const auto read_at = [&](std::size_t offset, void* place, std::size_t size) {
    return os::call(SYS_pread64, source.descriptor(), place, size, offset) == static_cast<long>(size);
  };
  std::size_t length = sizeof(FileHeader);
  os::call(SYS_lseek, target.descriptor(), length, SEEK_SET);
  for (std::size_t at = length; at < state->header.length;) {
    SegmentHeader segment{};
    if (!read_at(at, &segment, sizeof segment) || segment.length > max_segment_bytes ||
        !read_at(at + sizeof segment, scratch, segment.length)) {
      return 0;
    }
    Bytes payload(scratch, segment.length);
    at += whole_bytes(segment.length);
    const bool is_buffer = segment.kind == SegmentKind::buffer;
    if (is_buffer) {
      const Streams& streams = *reinterpret_cast<const Streams*>(scratch);
      const std::size_t half = saturating_minus(payload.size(), sizeof streams) / 2;
      if (streams.lengths == 0) continue;
      if (std::max(streams.record_bytes(), streams.address_bytes()) > half) return 0;
      payload = state->compressor.compress(streams, &streams, half);
    }
    const SegmentKind kind = is_buffer ? SegmentKind::chunk : segment.kind;
    if (payload.empty() || write_segment(target.descriptor(), kind, payload.size(), payload) != 0) return 0;
    length += whole_bytes(payload.size());
  }
  return length;
}

// If this fails, the file stays as it is: larger, and as readable.
void replace_by_compressed_copy(const os::File& source) noexcept {
  Writer other(state->other_path);
  other(state->path.data(), unfinished_extension);
  if (other.overflowed()) return;
  FileHeader header = state->header;
  auto* const scratch = static_cast<std::uint8_t*>(reserve::map_table(max_segment_bytes));
  const os::File target(other.c_str(), O_WRONLY | O_CREAT | O_EXCL, 0600);
  if (target.error() != 0) return;
  header.length = scratch == nullptr ? 0 : copy_compressed(source, target, scratch);
  const bool is_whole = header.length != 0 && os::call(SYS_lseek, target.descriptor(), 0L, SEEK_SET) == 0 &&
                        os::write_all(target.descriptor(), bytes_of(header)) == 0;
  if (!is_whole || os::rename_file(other.c_str(), state->path.data()) != 0) os::remove_file(other.c_str());
}

}  // namespace

void* map_for_this_process(std::size_t length) noexcept {
  void* const memory = os::map_table(length);
  const int error = memory == nullptr ? ENOMEM : os::advise(memory, length, MADV_WIPEONFORK);
  if (error != 0) warn("cannot trace: ", libc::error_text(error), " (mmap or MADV_WIPEONFORK)");
  return error == 0 ? memory : nullptr;
}

bool start() noexcept {
  description::remember();
  if (state == nullptr) state = static_cast<State*>(map_for_this_process(sizeof(State)));
  if (state != nullptr) mutex = &state->mutex;
  return state != nullptr;
}

int create() noexcept {
  Writer stem(state->other_path);
  if (const int error = description::make_path_stem(stem)) {
    if (!settings.is_late)
      warn("cannot trace to ", Printable{stem.view()},
           stem.view().ends_with('/') ? ": " : "/: ", libc::error_text(error));
    return error;
  }
  state->pid = os::call(SYS_getpid);
  int error = EEXIST;
  while (error == EEXIST) {
    Writer path(state->path);
    path(stem.view(), ++state->files, extension);
    error = path.overflowed() ? ENAMETOOLONG : os::with_own_descriptors([&] {
      const os::File file(path.c_str(), O_RDWR | O_CREAT | O_EXCL, file_mode());
      return file.error() != 0 ? file.error() : begin(file);
    });
  }
  if (error != 0 && !settings.is_late)
    warn("cannot trace to ", Printable{state->path.data()}, ": ", libc::error_text(error));
  if (error == 0 && is_limited()) take_share(state->header.length);
  state->is_open = error == 0;
  return error;
}

void forget() noexcept {
  if (state->mapped_header != nullptr)
    os::call(SYS_munmap, std::exchange(state->mapped_header, nullptr), sizeof(FileHeader));
  state->buffer_bytes = 0;
}

void write_path(Writer& path) noexcept {
  const Held held;
  if (is_open()) path(state->path.data());
}

bool is_open() noexcept { return state->is_open.load(std::memory_order_acquire); }

std::uint64_t microseconds() noexcept {
  return static_cast<std::uint64_t>((os::monotonic_time() - state->start).count()) / 1000;
}

bool append(SegmentKind kind, Bytes payload) noexcept {
  return append_and(kind, payload.size(), payload, [&](int, std::size_t) {
    return !is_limited() || kind == SegmentKind::chunk || state->names.add(kind, payload) ? 0 : ENOMEM;
  });
}

void stop(int error) noexcept {
  const Held held;
  stop_while_locked(error);
}

Streams* add_buffer(std::size_t stream_bytes) noexcept {
  const std::size_t length = sizeof(Streams) + 2 * stream_bytes;
  long mapped = 0;
  const auto map = [&](int descriptor, std::size_t offset) {
    state->buffer_bytes += length;
    mapped = map_range(descriptor, offset, length);
    if (mapped == -ENOMEM && reserve::give_up()) mapped = map_range(descriptor, offset, length);
    return static_cast<int>(-std::min(mapped, 0L));
  };
  if (!append_and(SegmentKind::buffer, length, {}, map)) return nullptr;
  return static_cast<Streams*>(to_pointer(static_cast<std::uintptr_t>(mapped)));
}

void unmap_buffer(Streams* buffer, std::size_t stream_bytes) noexcept {
  const std::size_t skipped = to_number(buffer) % page_bytes;
  os::call(SYS_munmap, to_number(buffer) - skipped, skipped + sizeof(Streams) + 2 * stream_bytes);
}

bool map_buffer_file(std::uint32_t number, void* pages, std::size_t length) noexcept {
  const Held held;
  Writer path(state->other_path);
  write_buffer_file_name(state->path.data(), number, path);
  return is_open() && !path.overflowed() && !os::sandbox::is_confined() && os::with_own_descriptors([&] {
           os::remove_file(path.c_str());
           const os::File file(path.c_str(), O_RDWR | O_CREAT | O_EXCL, S_IRUSR);
           // Or a store would need room on btrfs, and raise SIGBUS when that is full.
           const int in_place = FS_NOCOW_FL;
           os::call(SYS_ioctl, file.descriptor(), FS_IOC_SETFLAGS, &in_place);
           const bool is_mapped = os::write_all(file.descriptor(), {static_cast<const char*>(pages), length}) == 0 &&
                                  os::call(SYS_mmap, pages, length, long{PROT_READ | PROT_WRITE},
                                           long{MAP_SHARED | MAP_FIXED}, long{file.descriptor()}, 0L) >= 0;
           is_mapped ? os::advise(pages, length, MADV_DONTFORK) : os::remove_file(path.c_str());
           return is_mapped;
         });
}

void remove_buffer_file(std::uint32_t number) noexcept {
  const Held held;
  Writer path(state->other_path);
  write_buffer_file_name(state->path.data(), number, path);
  os::remove_file(path.c_str());
}

bool is_limited() noexcept { return settings.limit_bytes != unlimited; }
bool is_full() noexcept { return state->is_full.load(std::memory_order_relaxed); }

// The table of live blocks takes a full buffer in about a millisecond.
std::size_t limited_stream_bytes() noexcept { return settings.limit_bytes < 4 * MiB ? 8 * KiB : 32 * KiB; }

Successor::Successor() noexcept {
  {
    const Held held;
    // This makes room. A process that had the same name and pid may have left either.
    os::remove_file(Writer{state->older_path}(state->path.data(), older_extension).c_str());
    os::remove_file(Writer{state->other_path}(state->path.data(), unfinished_extension).c_str());
    state->older_bytes = 0;
    os::with_own_descriptors([&] {
      const os::File file(state->other_path.data(), O_RDWR | O_CREAT | O_EXCL, file_mode());
      error_ = file.error();
      inode_ = inode_of(file);
    });
  }
  append(SegmentKind::process, process_segment());
  std::array<std::uint8_t, max_number_bytes> number{};
  Output out{number.data()};
  out.number(state->generation + 1);
  append(SegmentKind::generation, {number.data(), out.cursor});
}

void Successor::append(SegmentKind kind, Bytes payload) noexcept {
  const std::size_t offset = std::exchange(length_, length_ + whole_bytes(payload.size()));
  if (limit_for(length_) > settings.limit_bytes || length_ + state->header.length > settings.limit_bytes)
    fail(limit_too_small);
  if (error_ != 0) return;
  error_ = with_file(state->other_path.data(), inode_, [&](const os::File& file) {
    return write_segment_at(file, offset, kind, payload.size(), payload);
  });
}

void Successor::add_names(IdSet& needed) noexcept {
  const Held held;
  state->names.keep_if([&](SegmentKind kind, Bytes payload) {
    if (needed.find(Input(payload).number()) != nullptr) append(kind, payload);
    return true;
  });
}

bool Successor::finish(IdSet& needed) noexcept {
  const Held held;
  state->names.keep_if([&](SegmentKind, Bytes payload) { return needed.find(Input(payload).number()) != nullptr; });
  // Whoever has removed or replaced the trace does not get it back.
  fail(with_file(state->path.data(), state->inode, [](const os::File&) { return 0; }));
  FileHeader* header = nullptr;
  if (error_ == 0 && is_open()) {
    error_ = with_file(state->other_path.data(), inode_,
                       [&](const os::File& file) { return adopt(file, header_for(length_), header); });
  }
  if (header != nullptr) {
    // The trace's name is never vacant. A file system without links loses the older detail now.
    if (os::link_file(state->path.data(), state->older_path.data()) == 0) state->older_bytes = state->header.length;
    error_ = os::rename_file(state->other_path.data(), state->path.data());
    if (error_ == 0) {
      std::swap(header, state->mapped_header);
      state->header = header_for(length_);
      state->inode = inode_;
      ++state->generation;
    }
    os::call(SYS_munmap, header, sizeof *header);
  }
  if (error_ == 0 && is_open()) return take_share(length_), true;
  os::remove_file(state->other_path.data());
  remove_older();
  stop_while_locked(error_, length_);
  return false;
}

void close(Ending ending) noexcept {
  const Held held;
  if (!state->is_open.exchange(false)) return;
  state->header.ending = ending;
  publish_header();
  // Copying a long trace would delay the exit, to save little. So would making a second file for a very short one.
  if (ending == Ending::exited && !is_limited() && state->buffer_bytes > std::max(state->header.length / 32, 20 * KiB))
    with_file(state->path.data(), state->inode,
              [](const os::File& file) { return replace_by_compressed_copy(file), 0; });
}

void hand_to(unsigned user) noexcept {
  const Held held;
  if (os::sandbox::is_filtered() || !is_open()) return;
  with_file(state->path.data(), state->inode,
            [&](const os::File& file) { return os::error_in(os::call(SYS_fchown, file.descriptor(), user, -1L)); });
}

bool is_this_process() noexcept { return is_open() && state->pid == os::call(SYS_getpid); }

}  // namespace hf::trace::file
