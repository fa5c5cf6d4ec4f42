// A thread buffer is one thread's way into the trace. It passes to another thread once its owner has ended.
// Under TRACE_LIMIT the threads take turns at a common one, and use only the unwinders of their own.
#pragma once

#include <pthread.h>

#include <array>
#include <cstdint>
#include <optional>

#include "core/trace_codec.hpp"
#include "core/trace_format.hpp"
#include "os/signals.hpp"
#include "trace/compressor.hpp"
#include "trace/lock.hpp"
#include "trace/unwinder.hpp"

namespace hf::trace {

// Starts as zeros, in a mapping of its own.
class ThreadBuffer {
 public:
  // Makes the file. Returns the error, or 0.
  [[nodiscard]] static int start() noexcept;

  // After the file has been closed, when no thread is in an event.
  static void forget_all() noexcept;

  // Is held around each event, and does something only under TRACE_LIMIT.
  class [[nodiscard]] Turn {
   public:
    Turn() noexcept;

   private:
    std::optional<Held> held_;
  };

  // The calling thread's, with room for one event. Null once the trace has ended.
  static ThreadBuffer* own() noexcept;

  template <class... Numbers>
  void put(Op op, Numbers... numbers) noexcept {
    // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): own() has made room.
    *records_.cursor++ = static_cast<std::uint8_t>(op);
    (records_.number(static_cast<std::uint64_t>(numbers)), ...);
  }

  void put_address(const void* address) noexcept { model_.write(to_number(address), addresses_); }
  void put_attributes(const Attributes& attributes) noexcept;

  // Walks the stack, defines it if it is new, and returns its slot.
  std::size_t put_stack() noexcept;

  // The same for one that was walked earlier, innermost first.
  std::size_t put_stack(std::span<const std::uintptr_t> return_addresses) noexcept;

  // Brings the clock up to date, and returns the time in microseconds.
  std::uint64_t tick() noexcept;

  // Reading the time takes a system call, so a thread in a hurry does it about every 50 microseconds.
  bool is_late() const noexcept { return arch::cycles() - cycles_at_tick_ > std::uint64_t{1} << 17U; }

  // Puts the clock after that of the last event at this address, if that was another thread's.
  void order(const void* address) noexcept;

  // What has been put is now part of the trace. It is copied to the file at once. A thread that has too many events for
  // that keeps its buffer in a file of its own, which outlives a kill.
  void commit() noexcept {
    const auto lengths = Streams::pack(static_cast<std::size_t>(records_.cursor - start_),
                                       static_cast<std::size_t>(addresses_.cursor - start_) - stream_bytes_);
    __atomic_store_n(&contents_->lengths, lengths, __ATOMIC_RELEASE);
    if (publications_left_ != 0) [[unlikely]]
      publish_own();
  }

  // Before the file is closed.
  static void publish_all() noexcept;

 private:
  void publish_own() noexcept;
  void publish(std::uint64_t from, std::uint64_t to) noexcept;
  void publish_start() noexcept;
  static ThreadBuffer* acquire() noexcept;
  static ThreadBuffer* make() noexcept;
  bool has_room() const noexcept { return records_.cursor < records_limit_ && addresses_.cursor < addresses_limit_; }
  bool make_room() noexcept;
  bool flush() noexcept;
  ThreadBuffer* join_common() noexcept;
  bool announce() noexcept;
  bool begin_next_file() noexcept;
  void leave_file() noexcept;
  template <class Frames>
  std::size_t slot_for(std::uint64_t hash, Frames frames) noexcept;
  void define_stack(std::size_t slot, std::span<const Frame> frames) noexcept;

  Output records_, addresses_;
  const std::uint8_t *records_limit_, *addresses_limit_;
  Streams* contents_;  // With the two streams after it.
  Streams* buffer_;    // Its copy in the trace.
  bool has_own_file_;
  std::uint64_t published_lengths_, publications_left_;
  std::uint8_t* start_;
  std::size_t stream_bytes_;
  std::uint64_t clock_, cycles_at_tick_, salt_;
  std::uint32_t number_, sequence_;
  Attributes attributes_;
  AddressModel model_;
  Unwinder* unwinder_in_use_;
  long thread_;
  bool is_announced_;  // Whether the trace knows of that thread.

  // Robust, so the kernel says when the owner has ended. Thread-exit handlers run before a thread's last free.
  pthread_mutex_t owner_;
  ThreadBuffer* next_;
  Compressor compressor_;

  std::size_t last_frame_count_;
  std::array<Frame, max_frames> last_frames_;  // Outermost first.
  Unwinder unwinder_;
  std::array<std::uint64_t, stack_slots> stack_hashes_;
};

}  // namespace hf::trace
