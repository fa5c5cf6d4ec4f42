#include "trace/mapped.hpp"

#include <utility>

#include "core/range_map.hpp"
#include "os/descriptors.hpp"
#include "os/machine.hpp"
#include "runtime/address_map.hpp"
#include "trace/file.hpp"
#include "trace/resident.hpp"

namespace hf::trace::mapped {
namespace {

struct Mapping {
  Span span;
  bool is_shared;
  std::uint64_t number;
  std::size_t resident_bytes;  // As last recorded.
};

using Mappings = RangeMap<Mapping, AddressMap<Mapping>>;
constinit Mappings* all = nullptr;

}  // namespace

bool start() noexcept {
  return (all = static_cast<Mappings*>(file::map_for_this_process(sizeof(Mappings)))) != nullptr;
}

void add(Span span, bool is_shared, std::uint64_t number) noexcept {
  remove(span);
  all->add({span, is_shared, number, 0});
}

void remove(Span span) noexcept {
  all->cut(
      span, [](const Mapping&) {},
      [](const Mapping& old, Span rest) {
        all->add({rest, old.is_shared, old.number, unlimited});
      });
}

std::optional<bool> is_shared(Span span) noexcept {
  const Mapping* const mapping = all->next(span.start);
  return mapping != nullptr && !(mapping->span & span).empty() ? std::optional(mapping->is_shared) : std::nullopt;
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
      const std::size_t bytes = resident::bytes_in(pagemap, mapping->span);
      if (std::exchange(mapping->resident_bytes, bytes) != bytes) list[count++] = {mapping->span, bytes};
    }
    return list.first(count);
  });
}

}  // namespace hf::trace::mapped
