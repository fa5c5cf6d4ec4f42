#include "trace/memory_calls.hpp"

#include <linux/magic.h>
#include <sys/vfs.h>

#include "os/libc.hpp"
#include "os/loader.hpp"
#include "os/short_walk.hpp"
#include "runtime/event_queue.hpp"
#include "trace/event.hpp"
#include "trace/file.hpp"
#include "trace/lock.hpp"
#include "trace/mapped.hpp"
#include "trace/modules.hpp"

namespace hf::trace::memory_calls {
namespace {

struct Change {
  Span gone, made;
  Ticket before, after;
  bool is_remap;  // `made` is of the same kind as `gone`, and as with realloc it becomes the caller's.
  bool keeps_source;
  std::uint64_t flags;
  int descriptor;  // Of the file, while it is sure to be open.
  std::uint64_t offset;
};

// Programs map many small files, which come to little.
constexpr std::size_t min_file_bytes = MiB;

struct Queued {
  Change change;
  std::size_t frame_count;
  std::array<std::uintptr_t, 24> frames;  // Return addresses, innermost first.
};

using Queue = EventQueue<Queued, 2048>;
constinit Queue* queue = nullptr;
constinit std::atomic<Ticket> last_ticket = 0;

bool is_in_memory(int descriptor) noexcept {
  struct statfs system {};
  return os::call(SYS_fstatfs, descriptor, &system) == 0 &&
         (system.f_type == TMPFS_MAGIC || system.f_type == HUGETLBFS_MAGIC);
}

std::optional<Change> change_by(const MemoryCall& call, Ticket ticket) noexcept {
  using Kind = MemoryCall::Kind;
  const bool is_remap = call.kind == Kind::remap, is_shared = (call.flags & MAP_SHARED) != 0;
  if (!call.unmaps() && !is_remap) return std::nullopt;
  const bool has_file = call.kind == Kind::map && (call.flags & MAP_ANONYMOUS) == 0 && call.descriptor >= 0;
  const bool is_file = has_file && !(is_shared && is_in_memory(call.descriptor));
  const bool makes = is_remap || (call.kind == Kind::map && (!is_file || call.target.size() >= min_file_bytes));
  if (!makes && call.pages.empty()) return std::nullopt;
  return Change{.gone = makes && !is_remap ? Span{} : call.pages,
                .made = makes ? call.target : Span{},
                .before = ticket,
                .after = ++last_ticket,
                .is_remap = is_remap,
                .keeps_source = is_remap && (call.flags & MREMAP_DONTUNMAP) != 0,
                .flags = (is_file     ? mapped_file
                          : is_shared ? mapped_shared
                                      : 0) |
                         (call.protection == PROT_NONE ? mapped_inaccessible : 0),
                .descriptor = has_file ? call.descriptor : -1,
                .offset = call.offset};
}

// With the lock held.
std::uint64_t name_of(int descriptor) noexcept {
  static constinit std::array<char, max_name_bytes> name{};
  const long length = descriptor < 0 || os::sandbox::is_confined()
                          ? 0
                          : os::call(SYS_readlinkat, AT_FDCWD, Text<48>("/proc/thread-self/fd/", descriptor).c_str(),
                                     name.data(), name.size());
  return length > 0 ? modules::number_of_code("", {name.data(), static_cast<std::size_t>(length)}) : 0;
}

// With the lock held. All these events count as being at one address, so that a reader finds them in this order.
template <class PutStack>
void write(const Change& change, PutStack put_stack) noexcept {
  const std::optional<std::uint64_t> old_flags = change.is_remap ? mapped::flags_of(change.gone) : change.flags;
  for (Span rest = change.keeps_source ? Span{} : change.gone; !rest.empty();) {
    const Span newer = mapped::first_after(change.before, rest), part{rest.start, newer.start};
    rest.start = newer.end;
    if (!mapped::overlaps(part)) continue;
    put_event(Time::exact, [&](ThreadBuffer& buffer) {
      mapped::remove(part);
      buffer.order(nullptr);
      buffer.put(Op::unmap, part.size());
      buffer.put_address(part.data());
    });
  }
  if (change.made.empty() || !old_flags) return;
  put_event(Time::exact, [&](ThreadBuffer& buffer) {
    const std::uint64_t flags = change.is_remap ? *old_flags & ~std::uint64_t{mapped_inaccessible}
                                                : *old_flags + name_of(change.descriptor) * mapped_name_unit;
    const std::size_t held_bytes = mapped::add(change.made, flags, change.after, change.descriptor, change.offset);
    const std::size_t stack = put_stack(buffer);
    buffer.order(nullptr);
    buffer.put(Op::map, stack, change.made.size(), flags);
    buffer.put_address(change.made.data());
    if (held_bytes == 0) return;
    buffer.put(Op::residency, change.made.size(), held_bytes);
    buffer.put_address(change.made.data());
  });
}

// Returns whether `work` has run, after every queued event.
template <class Work>
bool in_order(Held::Wait wait, Work work) noexcept {
  bool has_run = false;
  // A signal handler may have interrupted the holder of one of malloc's locks.
  if (os::held_mutexes != 0) return false;
  alone([&] {
    const Held held(wait);
    if (!held) return;
    while (const std::optional<Queued> late = queue->pop())
      write(late->change, [&](ThreadBuffer& buffer) {
        return buffer.put_stack({late->frames.data(), late->frame_count});
      });
    if ((has_run = queue->empty())) work();
  });
  return has_run;
}

[[gnu::noinline]] void enqueue(const Change& change) noexcept {
  Queued late{change, 0, {}};
  late.change.descriptor = -1;
  const auto add_frame = [&](const void* address) {
    if (!loader::own_code.contains(address)) late.frames[late.frame_count++] = to_number(address);
    return late.frame_count < late.frames.size();
  };
  if (!change.made.empty()) walk_from(nullptr, rule_for_return_to, add_frame);
  // A mapping that is dropped here is still part of the resident size, and one that is not removed measures as empty.
  static_cast<void>(queue->push(late));
}

}  // namespace

bool start() noexcept {
  if (queue == nullptr) queue = static_cast<Queue*>(file::map_for_this_process(sizeof(Queue)));
  return queue != nullptr;
}

void forget() noexcept {
  while (queue->pop()) {
  }
  mapped::remove({0, UINTPTR_MAX});
}

bool follows(const MemoryCall& call) noexcept {
  return call.unmaps() || call.kind == MemoryCall::Kind::remap || call.discards() || call.gives(MADV_REMOVE);
}

Ticket before(const MemoryCall& call) noexcept {
  if (!call.pages.empty()) in_order(Held::Wait::never, [] { put_event(Time::rough, [](ThreadBuffer&) {}); });
  return last_ticket;
}

void after(const MemoryCall& call, Ticket ticket) noexcept {
  const std::optional<Change> change = change_by(call, ticket);
  const auto write_now = [&] { write(*change, [](ThreadBuffer& buffer) { return buffer.put_stack(); }); };
  if (change && !in_order(Held::Wait::never, write_now)) enqueue(*change);
  if (queue->can_pop()) in_order(Held::Wait::never, [] {});
}

void write_queued() noexcept {
  if (queue->can_pop()) [[unlikely]]
    in_order(Held::Wait::as_needed, [] {});
}

}  // namespace hf::trace::memory_calls
