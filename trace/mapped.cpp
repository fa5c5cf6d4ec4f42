#include "trace/mapped.hpp"

#include <utility>

#include "core/range_map.hpp"
#include "core/trace_format.hpp"
#include "os/descriptors.hpp"
#include "os/machine.hpp"
#include "os/peek.hpp"
#include "runtime/address_map.hpp"
#include "trace/file.hpp"
#include "trace/resident.hpp"

namespace hf::trace::mapped {
namespace {

struct Mapping {
  Span span;
  std::uint64_t flags, number;
  std::size_t resident_bytes;  // As last recorded.
  bool holds_untouched;        // It is shared memory, and the process's first mapping of that.
};

using Mappings = RangeMap<Mapping, AddressMap<Mapping>>;
constinit Mappings* all = nullptr;

// The latest mappings of shared memory, by inode.
struct View {
  std::uint64_t inode, number;
  std::uintptr_t address;
  Span part;  // Of the file.
};
constinit std::array<View, 256> views{};

bool is_second_view(Span span, std::uint64_t number, int descriptor, std::uint64_t offset) noexcept {
  struct stat status {};
  if (descriptor < 0 || os::file_status(descriptor, status) != 0) return false;
  const View now{status.st_ino, number, span.start, {offset, offset + span.size()}};
  View& view = views[now.inode % views.size()];
  const Mapping* const first = all->next(view.address);
  if (view.inode == now.inode && first != nullptr && first->number == view.number && !(view.part & now.part).empty())
    return true;
  view = now;
  return false;
}

// It takes about 4 ms for each gibibyte, so of a longer one only the start is looked at.
std::size_t shared_bytes_in(Span span) noexcept { return os::resident_bytes(span & Span::of(span.data(), 16 * GiB)); }

}  // namespace

bool start() noexcept {
  if (all == nullptr) all = static_cast<Mappings*>(file::map_for_this_process(sizeof(Mappings)));
  return all != nullptr;
}

std::size_t add(Span span, std::uint64_t flags, std::uint64_t number, int descriptor, std::uint64_t offset) noexcept {
  remove(span);
  const bool holds_untouched = (flags & mapped_shared) != 0 && !is_second_view(span, number, descriptor, offset);
  const std::size_t bytes = holds_untouched && flags >= mapped_name_unit ? shared_bytes_in(span) : 0;
  all->add({span, flags, number, bytes, holds_untouched});
  return bytes;
}

void remove(Span span) noexcept {
  all->cut(
      span, [](const Mapping&) {},
      [](const Mapping& old, Span rest) {
        all->add({rest, old.flags, old.number, unlimited, old.holds_untouched});
      });
}

std::optional<std::uint64_t> flags_of(Span span) noexcept {
  const Mapping* const mapping = all->next(span.start);
  return mapping != nullptr && !(mapping->span & span).empty() ? std::optional(mapping->flags) : std::nullopt;
}

Span first_after(std::uint64_t number, Span span) noexcept {
  const Mapping* mapping = all->next(span.start);
  while (mapping != nullptr && mapping->span.start < span.end && mapping->number <= number)
    mapping = all->next(mapping->span.end);
  return span & (mapping != nullptr ? mapping->span : Span{span.end, span.end});
}

std::span<Change> next_changes(std::uintptr_t address, std::span<Change> list) noexcept {
  if (all->next(address) == nullptr) return {};
  return os::with_own_descriptors([&] {
    const os::File pagemap = machine::open_pagemap();
    std::size_t count = 0;
    for (Mapping* mapping = all->next(address); mapping != nullptr && count < list.size();
         mapping = all->next(mapping->span.end)) {
      const std::size_t bytes = std::max(resident::bytes_in(pagemap, mapping->span),
                                         mapping->holds_untouched ? shared_bytes_in(mapping->span) : 0);
      if (std::exchange(mapping->resident_bytes, bytes) != bytes) list[count++] = {mapping->span, bytes};
    }
    return list.first(count);
  });
}

}  // namespace hf::trace::mapped
