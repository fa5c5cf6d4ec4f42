#include "trace/thread_buffer.hpp"

#include <sys/mman.h>

#include <atomic>
#include <csignal>
#include <tuple>

#include "os/libc.hpp"
#include "os/memory.hpp"
#include "os/peek.hpp"
#include "trace/checkpoint.hpp"
#include "trace/file.hpp"
#include "trace/lock.hpp"
#include "trace/reserve.hpp"

namespace hf::trace {
namespace {

// A shell's short-lived children should leave short files, so a buffer grows as it is used.
constexpr std::size_t first_stream_bytes = 8 * KiB;
constexpr std::size_t max_event_bytes = 256 + max_frames * 10;

constexpr std::size_t contents_bytes = sizeof(Streams) + 2 * max_stream_bytes;

// Publishing takes a system call. A thread earns one for each such stretch of time, and can save up this many.
constexpr std::uint64_t microseconds_per_publication = 25, max_saved_publications = 4096;

struct Shared {
  // The clock and thread buffer of the last event at any of the addresses that share a cell. They fill whole pages.
  std::array<std::atomic<std::uint64_t>, 64 * KiB> stamps;
  std::atomic<std::uint32_t> image;  // 0 in a forked child that has had no event.
  ThreadBuffer *first, *common;
  std::uint32_t count;
};

constinit Shared* shared = nullptr;
constinit std::uint32_t last_image = 0;

struct Own {
  ThreadBuffer* buffer = nullptr;  // Wiped in a forked child.
  std::uint32_t image = UINT32_MAX;
};
[[gnu::tls_model("initial-exec")]] constinit thread_local Own own_buffer;

}  // namespace

int ThreadBuffer::start() noexcept {
  if (shared == nullptr) {
    shared = static_cast<Shared*>(file::map_for_this_process(sizeof(Shared)));
    if (shared == nullptr) return ENOMEM;
    reserve::set_aside();
  }
  if (shared->image == 0) shared->image = ++last_image;
  return file::create();
}

// The buffers stay with their threads, whose lists of robust mutexes lead through them.
void ThreadBuffer::forget_all() noexcept {
  for (ThreadBuffer* buffer = shared->first; buffer != nullptr; buffer = buffer->next_) {
    buffer->leave_file();
    buffer->is_announced_ = false;
    buffer->publications_left_ = max_saved_publications;
    if (!std::exchange(buffer->has_own_file_, false)) continue;
    os::call(SYS_mmap, buffer->contents_, contents_bytes, long{PROT_READ | PROT_WRITE},
             long{MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED}, -1L, 0L);
  }
  if (!libc::is_single_threaded()) os::advise(shared->stamps.data(), sizeof shared->stamps, MADV_DONTNEED);
}

ThreadBuffer::Turn::Turn() noexcept {
  if (file::is_limited()) [[unlikely]]
    held_.emplace();
}

ThreadBuffer* ThreadBuffer::make() noexcept {
  const std::size_t own_bytes = round_up(sizeof(ThreadBuffer), page_bytes);
  auto* const buffer = static_cast<ThreadBuffer*>(reserve::map_table(own_bytes + contents_bytes));
  if (buffer == nullptr) return file::stop(ENOMEM), nullptr;
  // The child of a raw fork still has the owner's mutex on its thread's robust list, and writes to it.
  os::advise(buffer, own_bytes + contents_bytes, MADV_WIPEONFORK);
  buffer->contents_ = static_cast<Streams*>(to_pointer(to_number(buffer) + own_bytes));
  buffer->unwinder_in_use_ = &buffer->unwinder_;
  buffer->publications_left_ = max_saved_publications;
  return buffer;
}

[[gnu::noinline]] ThreadBuffer* ThreadBuffer::acquire() noexcept {
  const Held held;
  if (shared->image == 0) {
    static_cast<void>(file::create());
    shared->image = ++last_image;
  }
  own_buffer = {nullptr, shared->image};
  if (!file::is_open()) return nullptr;
  ThreadBuffer* buffer = shared->first;
  while (buffer != nullptr && pthread_mutex_trylock(&buffer->owner_) != EOWNERDEAD) buffer = buffer->next_;
  if (buffer != nullptr) {
    pthread_mutex_consistent(&buffer->owner_);
    buffer->unwinder_.forget_stack();
  } else {
    if (shared->count == max_thread_buffers) return file::stop(EOVERFLOW), nullptr;
    if ((buffer = make()) == nullptr) return nullptr;
    pthread_mutexattr_t robust;
    pthread_mutexattr_init(&robust);
    pthread_mutexattr_setrobust(&robust, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(&buffer->owner_, &robust);
    pthread_mutex_lock(&buffer->owner_);
    buffer->number_ = shared->count++;
    buffer->next_ = std::exchange(shared->first, buffer);
  }
  buffer->thread_ = os::call(SYS_gettid);
  buffer->is_announced_ = false;
  return own_buffer.buffer = buffer;
}

ThreadBuffer* ThreadBuffer::own() noexcept {
  ThreadBuffer* const buffer =
      own_buffer.image == shared->image.load(std::memory_order_relaxed) ? own_buffer.buffer : acquire();
  if (buffer == nullptr || !file::is_open()) [[unlikely]]
    return nullptr;
  if (file::is_limited()) [[unlikely]]
    return buffer->join_common();
  if (!buffer->is_announced_ && !buffer->announce()) [[unlikely]]
    return nullptr;
  return buffer->has_room() || buffer->make_room() ? buffer : nullptr;
}

[[gnu::noinline]] bool ThreadBuffer::announce() noexcept {
  if (!has_room() && !make_room()) return false;
  tick();
  put(Op::thread, thread_);
  commit();
  return is_announced_ = true;
}

[[gnu::noinline]] ThreadBuffer* ThreadBuffer::join_common() noexcept {
  if (shared->common == nullptr && (shared->common = make()) == nullptr) return nullptr;
  ThreadBuffer& common = *shared->common;
  if (common.buffer_ != nullptr && file::is_full() && !common.begin_next_file()) return nullptr;
  if (!common.has_room() && !common.make_room()) return nullptr;
  if (common.clock_ == 0) common.tick();
  const bool is_new = !std::exchange(is_announced_, true);
  if (std::exchange(common.thread_, thread_) != thread_ || is_new) common.put(is_new ? Op::thread : Op::turn, thread_);
  common.unwinder_in_use_ = &unwinder_;
  return &common;
}

bool ThreadBuffer::begin_next_file() noexcept {
  commit();
  if (!flush() || !checkpoint::begin_next_file()) return false;
  leave_file();
  thread_ = 0;
  return true;
}

// Its next stream has to stand alone.
void ThreadBuffer::leave_file() noexcept {
  if (buffer_ == nullptr) return;
  file::unmap_buffer(std::exchange(buffer_, nullptr), std::exchange(stream_bytes_, 0));
  records_limit_ = nullptr;
  clock_ = cycles_at_tick_ = last_frame_count_ = sequence_ = 0;
  attributes_ = {};
  model_ = {};
  // No stack then has the hash that it had, which is quicker than clearing the slots.
  salt_ += 2;
}

// A store to the file's pages would raise SIGBUS once the file is truncated, or a copy-on-write disk is full.
void ThreadBuffer::publish(std::uint64_t from, std::uint64_t to) noexcept {
  const Streams old{0, 0, from};
  Streams now{0, 0, to};
  auto* const target = reinterpret_cast<std::uint8_t*>(buffer_ + 1);
  const std::size_t records = old.record_bytes(), addresses = stream_bytes_ + old.address_bytes();
  const std::size_t record_bytes = now.record_bytes() - records,
                    address_bytes = now.address_bytes() - old.address_bytes();
  if (!os::write_memory(
          {{{start_ + records, record_bytes}, {start_ + addresses, address_bytes}, {&now.lengths, 8}}},
          {{{target + records, record_bytes}, {target + addresses, address_bytes}, {&buffer_->lengths, 8}}}))
    file::stop(EFAULT);
}

[[gnu::noinline]] void ThreadBuffer::publish_own() noexcept {
  const std::uint64_t lengths = contents_->lengths;
  if (lengths == published_lengths_) return;
  publish(std::exchange(published_lengths_, lengths), lengths);
  if (--publications_left_ != 0 || has_own_file_) return;
  has_own_file_ = !file::is_limited() && file::map_buffer_file(number_, contents_, contents_bytes);
  if (!has_own_file_) publications_left_ = max_saved_publications;
}

void ThreadBuffer::publish_all() noexcept {
  const Held held;
  for (ThreadBuffer* buffer = shared->first; buffer != nullptr; buffer = buffer->next_) {
    if (buffer->buffer_ == nullptr || !buffer->has_own_file_) continue;
    buffer->publish(0, __atomic_load_n(&buffer->contents_->lengths, __ATOMIC_ACQUIRE));
    file::remove_buffer_file(buffer->number_);
  }
}

// With the lock held. The lengths go first, so that old bytes never stand under a new sequence number.
void ThreadBuffer::publish_start() noexcept {
  Streams& streams = *contents_;
  streams.lengths = published_lengths_ = 0;
  if (!os::write_memory({{{&streams.lengths, 8}, {&streams, 8}}}, {{{&buffer_->lengths, 8}, {buffer_, 8}}}))
    file::stop(EFAULT);
}

bool ThreadBuffer::flush() noexcept {
  const auto chunk = compressor_.compress(*contents_, contents_, stream_bytes_);
  if (chunk.empty()) file::stop(ENOMEM);
  {
    const Held held;
    if (!file::append(SegmentKind::chunk, chunk)) return false;
    // A reader that finds both the chunk and the full buffer knows them by their one sequence number.
    publish_start();
  }
  return !file::is_limited() ||
         checkpoint::take({start_, records_.cursor}, {start_ + stream_bytes_, addresses_.cursor});
}

[[gnu::noinline]] bool ThreadBuffer::make_room() noexcept {
  if (buffer_ != nullptr && (commit(), !flush())) return false;
  const std::size_t wanted = file::is_limited() ? file::limited_stream_bytes()
                                                : std::clamp(4 * stream_bytes_, first_stream_bytes, max_stream_bytes);
  const Held held;
  if (stream_bytes_ != wanted) {
    if (buffer_ != nullptr) file::unmap_buffer(buffer_, stream_bytes_);
    buffer_ = file::add_buffer(stream_bytes_ = wanted);
    if (buffer_ == nullptr) return false;
  }
  *contents_ = {number_, sequence_++, 0};
  publish_start();
  records_.cursor = start_ = reinterpret_cast<std::uint8_t*>(contents_ + 1);
  addresses_.cursor = start_ + stream_bytes_;
  records_limit_ = records_.cursor + stream_bytes_ - max_event_bytes;
  addresses_limit_ = addresses_.cursor + stream_bytes_ - 4 * AddressModel::max_bytes;
  return true;
}

void ThreadBuffer::put_attributes(const Attributes& attributes) noexcept {
  if (attributes == attributes_) [[likely]]
    return;
  attributes_ = attributes;
  std::apply([this](auto... numbers) { put(Op::attributes, numbers...); }, attributes.numbers());
}

[[gnu::noinline]] void ThreadBuffer::define_stack(std::size_t slot, std::span<const Frame> frames) noexcept {
  const auto outermost = frames.rbegin();
  std::size_t same = 0;
  while (same < std::min(frames.size(), last_frame_count_) &&
         outermost[static_cast<std::ptrdiff_t>(same)] == last_frames_[same]) {
    ++same;
  }
  put(Op::stack, slot, same, frames.size() - same);
  for (last_frame_count_ = same; last_frame_count_ < frames.size(); ++last_frame_count_) {
    const Frame frame = last_frames_[last_frame_count_] = outermost[static_cast<std::ptrdiff_t>(last_frame_count_)];
    records_.number(frame.module);
    records_.number(frame.offset);
  }
}

// Each stack has two slots to choose from. One that has been pushed out is defined again.
template <class Frames>
inline std::size_t ThreadBuffer::slot_for(std::uint64_t hash, Frames frames) noexcept {
  hash += salt_;
  std::size_t slot = hash / (UINT64_MAX / stack_slots + 1);
  if (stack_hashes_[slot] == hash) [[likely]]
    return slot;
  if (stack_hashes_[slot ^ 1U] == hash) return slot ^ 1U;
  if (stack_hashes_[slot] != 0 && (stack_hashes_[slot ^ 1U] == 0 || to_number(records_.cursor) % 2 == 0)) slot ^= 1U;
  stack_hashes_[slot] = hash;
  define_stack(slot, frames());
  return slot;
}

std::size_t ThreadBuffer::put_stack() noexcept {
  return slot_for(unwinder_in_use_->walk(), [&] { return unwinder_in_use_->frames(); });
}

std::size_t ThreadBuffer::put_stack(std::span<const std::uintptr_t> return_addresses) noexcept {
  const std::span<const Frame> frames = unwinder_in_use_->frames_at(return_addresses);
  std::uint64_t hash = 0;
  for (const Frame& frame : frames) hash = hash_with(hash, frame);
  return slot_for(hash | 1U, [&] { return frames; });
}

std::uint64_t ThreadBuffer::tick() noexcept {
  const std::uint64_t now = file::microseconds(), before = clock_ / steps_per_microsecond;
  cycles_at_tick_ = arch::cycles();
  if (now >= max_clock / steps_per_microsecond - UINT32_MAX) file::stop(EOVERFLOW);
  if (now > before) {
    put(Op::tick, now - before);
    clock_ = now * steps_per_microsecond;
    const std::uint64_t earned = now / microseconds_per_publication - before / microseconds_per_publication;
    publications_left_ = std::min(publications_left_ + earned, max_saved_publications);
  }
  return now;
}

// A reader merges the thread buffers by clock, then by number. A new thread's first tick is later than all that came
// before it.
void ThreadBuffer::order(const void* address) noexcept {
  if (libc::is_single_threaded() || this == shared->common) return;
  const std::uintptr_t line = to_number(address) / 64;
  std::atomic<std::uint64_t>& cell = shared->stamps[(line + (line >> 16U) * 40503) % shared->stamps.size()];
  std::uint64_t seen = cell.load(std::memory_order_relaxed);
  if (seen > clock_ * max_thread_buffers + number_) [[unlikely]] {
    const std::uint64_t later = seen / max_thread_buffers + 1;
    put(Op::step, later - clock_);
    clock_ = later;
  }
  const std::uint64_t stamp = clock_ * max_thread_buffers + number_;
  while (seen < stamp && !cell.compare_exchange_weak(seen, stamp, std::memory_order_relaxed)) {
  }
}

}  // namespace hf::trace
