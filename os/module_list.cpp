#include "os/module_list.hpp"

#include <sys/auxv.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>

#include "os/syscall.hpp"

namespace hf::loader {

// glibc's dl_find_object.
struct FoundObject {
  std::uint64_t flags;
  std::uintptr_t start, end;
  const link_map* map;
  const void* unwind_index;
  std::array<std::uint64_t, 7> reserved;
};

[[gnu::weak, gnu::visibility("default")]] int find_object(const void* address, FoundObject* found) noexcept
    __asm__("_dl_find_object");

namespace {

// The first counts the calls of dlclose, and the returns.
constinit std::atomic<std::uint32_t> closings = 0;
constinit std::atomic<int> closers = 0, readers = 0;

std::span<const ElfW(Phdr)> segments_at(const link_map& map, std::uintptr_t start) noexcept {
  if (map.l_prev == nullptr && map.l_name[0] == '\0')
    return {static_cast<const ElfW(Phdr)*>(to_pointer(getauxval(AT_PHDR))), getauxval(AT_PHNUM)};
  const auto* const header = static_cast<const ElfW(Ehdr)*>(to_pointer(start));
  const bool is_mapped = os::is_readable(start) && std::memcmp(header, ELFMAG, SELFMAG) == 0 &&
                         header->e_phoff + header->e_phnum * sizeof(ElfW(Phdr)) <= page_bytes;
  if (!is_mapped) return {};
  return {static_cast<const ElfW(Phdr)*>(to_pointer(start + header->e_phoff)), header->e_phnum};
}

std::optional<Module> if_holding(const link_map& map, std::uintptr_t address) noexcept {
  Module module{{UINTPTR_MAX, 0}, &map, nullptr};
  for (const ElfW(Phdr) & segment : segments_at(map, map.l_addr)) {
    const std::uintptr_t start = map.l_addr + segment.p_vaddr;
    if (segment.p_type == PT_GNU_EH_FRAME) module.unwind_index = to_pointer(start);
    if (segment.p_type != PT_LOAD) continue;
    module.span = {std::min(module.span.start, round_down(start, page_bytes)),
                   std::max(module.span.end, start + segment.p_memsz)};
  }
  return module.span.start <= address && address < module.span.end ? std::optional(module) : std::nullopt;
}

template <class Value>
Value in_order(const Value& loaders) noexcept {
  return std::atomic_ref(const_cast<Value&>(loaders)).load(std::memory_order_acquire);
}

// A link is followed only if no module has gone since the walk began, so it is not one out of freed memory.
[[gnu::noinline]] std::optional<Module> search_list(std::uintptr_t address) noexcept {
  const link_map* const program = _r_debug.r_map;
  if (program == nullptr) return std::nullopt;
  if (const auto module = if_holding(*program, address)) return module;
  for (int attempt = 0; attempt < 8; ++attempt, os::call(SYS_sched_yield)) {
    const std::uint32_t before = closings.load();
    const auto is_intact = [&] {
      return in_order(_r_debug.r_state) != r_debug::RT_DELETE && closings.load() == before;
    };
    const link_map* nearest = nullptr;
    std::uintptr_t nearest_start = 0;
    for (const link_map* map = in_order(program->l_next); map != nullptr && is_intact(); map = in_order(map->l_next)) {
      const std::uintptr_t start = in_order(map->l_addr);
      if (start <= address && start > nearest_start) nearest = map, nearest_start = start;
    }
    if (is_intact()) return nearest != nullptr ? if_holding(*nearest, address) : std::nullopt;
  }
  return std::nullopt;
}

}  // namespace

std::optional<Module> module_of(const void* address) noexcept {
  if (find_object == nullptr) [[unlikely]]
    return search_list(to_number(address));
  FoundObject found;  // Filled on success.
  if (find_object(address, &found) != 0) return std::nullopt;
  return Module{{found.start, found.end}, found.map, found.unwind_index};
}

std::span<const ElfW(Phdr)> segments_of(const Module& module) noexcept {
  return segments_at(*module.map, module.span.start);
}

// The first segment of a library is at its bias.
std::span<const ElfW(Phdr)> segments_of(const link_map& module) noexcept { return segments_at(module, module.l_addr); }

// Since glibc 2.4 the word after the public members points to the real record.
bool is_real(const link_map* module) noexcept {
  const auto* const real = reinterpret_cast<const link_map* const*>(module + 1);
  return is_aligned(module, alignof(link_map)) && os::is_readable(to_number(real)) && *real == module;
}

ListReader::ListReader() noexcept : may_read_((++readers, closers <= 0)) {}
ListReader::~ListReader() { --readers; }

Closing::Closing() noexcept {
  ++closings;
  ++closers;
  for (const timespec moment{0, 20'000}; readers > 0;) os::call(SYS_nanosleep, &moment, nullptr);
}

Closing::~Closing() {
  ++closings;
  --closers;
}

void forget_other_threads() noexcept { readers = closers = 0; }

}  // namespace hf::loader
