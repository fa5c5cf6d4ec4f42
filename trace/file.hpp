// The trace file of this process image. No descriptor stays open: the program could close it, or trip over it.
#pragma once

#include <cstdint>
#include <span>

#include "core/trace_format.hpp"
#include "os/syscall.hpp"
#include "trace/reserve.hpp"

namespace hf::trace::file {

// Zeroed memory that a child finds zeroed again, however it was forked. So no lock in it is inherited.
void* map_for_this_process(std::size_t length) noexcept;

[[nodiscard]] bool start() noexcept;

// Makes the file. A forked child does so at its first event. Returns the error, or 0.
[[nodiscard]] int create() noexcept;

// After close(), when no thread is in an event.
void forget() noexcept;

// Nothing unless it is open.
void write_path(Writer& path) noexcept;

// Whether this process has a file, and is still writing to it.
bool is_open() noexcept;

// The same, and false in the child of vfork, which shares this memory.
bool is_this_process() noexcept;

// Since the file was made.
std::uint64_t microseconds() noexcept;

// A failure ends the trace, and says so.
bool append(SegmentKind kind, std::span<const std::uint8_t> payload) noexcept;
void stop(int error) noexcept;

void hand_to(unsigned user) noexcept;

// Appends a buffer and maps it: what os::write_memory puts there reaches the file, even if the process is killed at
// once.
Streams* add_buffer(std::size_t stream_bytes) noexcept;
void unmap_buffer(Streams* buffer, std::size_t stream_bytes) noexcept;

// Puts a hidden file beside the trace in the place of these pages, with their contents. See buffer_file_name.
bool map_buffer_file(std::uint32_t number, void* pages, std::size_t length) noexcept;
void remove_buffer_file(std::uint32_t number) noexcept;

// Under TRACE_LIMIT a trace is two files, each of about half of it. When the newer is full, it becomes the older, and a
// checkpoint begins the next.
bool is_limited() noexcept;
bool is_full() noexcept;
std::size_t limited_stream_bytes() noexcept;

// The next file, which takes the trace's name once it is whole. Only one thread makes one.
class Successor {
 public:
  Successor() noexcept;

  // Past the limit it only counts.
  void append(SegmentKind kind, std::span<const std::uint8_t> payload) noexcept;
  void fail(int error) noexcept { error_ = error_ != 0 ? error_ : error; }

  bool is_too_large() const noexcept { return error_ == limit_too_small; }

  // Those of the modules and code with these IDs.
  void add_names(IdSet& needed) noexcept;

  // Forgets the other names. A failure ends the trace, and leaves its file whole.
  bool finish(IdSet& needed) noexcept;

 private:
  int error_ = 0;
  ino_t inode_ = 0;
  std::size_t length_ = sizeof(FileHeader);
};

// Threads that are still in an event go on writing to their buffers, and do no harm.
void close(Ending ending) noexcept;

}  // namespace hf::trace::file
