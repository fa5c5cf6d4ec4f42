#include "trace/mapped.hpp"

#include "runtime/address_map.hpp"
#include "runtime/locks.hpp"
#include "trace/file.hpp"
#include "trace/resident.hpp"

namespace hf::trace::mapped {
namespace {

struct Mapping {
  Span span;
  bool is_shared;
  std::size_t resident_bytes;  // As last recorded.
};

struct Mappings {
  os::Mutex mutex;
  AddressMap<Mapping> by_end;
};

constinit Mappings* all = nullptr;

std::optional<Mapping> next(std::uintptr_t address) noexcept {
  const auto* const entry = all->by_end.at_or_after(address + 1);
  return entry != nullptr ? std::optional(entry->second) : std::nullopt;
}

std::optional<bool> cut_out(Span span) noexcept {
  std::optional<bool> was_shared;
  for (auto old = next(span.start); old && !(old->span & span).empty(); old = next(old->span.end)) {
    all->by_end.erase(old->span.end);
    was_shared = old->is_shared;
    for (const Span rest : {Span{old->span.start, span.start}, Span{span.end, old->span.end}}) {
      if (rest.start < rest.end) all->by_end.put(rest.end, {rest, old->is_shared, unlimited});
    }
  }
  return was_shared;
}

}  // namespace

bool start() noexcept {
  return (all = static_cast<Mappings*>(file::map_for_this_process(sizeof(Mappings)))) != nullptr;
}

void add(Span span, bool is_shared) noexcept {
  const HeldLock held(Lock::trace_mapped, all->mutex);
  cut_out(span);
  all->by_end.put(span.end, {span, is_shared, 0});
}

std::optional<bool> remove(Span span) noexcept {
  const HeldLock held(Lock::trace_mapped, all->mutex);
  return cut_out(span);
}

std::optional<Change> next_change(const os::File& pagemap, std::uintptr_t address) noexcept {
  for (;;) {
    const HeldLock held(Lock::trace_mapped, all->mutex);
    auto* const entry = all->by_end.at_or_after(address + 1);
    if (entry == nullptr) return std::nullopt;
    Mapping& mapping = entry->second;
    const std::size_t bytes = resident::bytes_in(pagemap, mapping.span);
    if (std::exchange(mapping.resident_bytes, bytes) != bytes) return Change{mapping.span, bytes};
    address = mapping.span.end;
  }
}

bool overlaps(Span span) noexcept {
  const HeldLock held(Lock::trace_mapped, all->mutex);
  const std::optional<Mapping> mapping = next(span.start);
  return mapping && mapping->span.start < span.end;
}

}  // namespace hf::trace::mapped
