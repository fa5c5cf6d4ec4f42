#include "shim/libc/other_heaps.hpp"

#include <gnu/libc-version.h>

#include <cstring>
#include <utility>

#include <malloc.h>
#include <cstdlib>
#include "host/common/next_allocator.hpp"
#include "host/malloc/allocator.hpp"
#include "host/pages/foreign.hpp"
#include "os/mutex.hpp"
#include "os/symbol_table.hpp"

namespace hf::other_heaps {
namespace {

// What a function does with the block that is its first argument.
enum class Action { release, resize, resize_with_flags, measure };

struct Taker {
  std::string_view name;
  Action action;
};

// xallocx may leave a block as it is, and answers with its size. Mangled names are those of operator delete.
// clang-format off
constexpr auto takers = [] {
  using enum Action;
  return std::to_array<Taker>({
      {"free", release}, {"cfree", release}, {"__libc_free", release}, {"free_sized", release},
      {"free_aligned_sized", release}, {"realloc", resize}, {"__libc_realloc", resize}, {"malloc_usable_size", measure},
      {"dallocx", release}, {"sdallocx", release}, {"rallocx", resize_with_flags}, {"xallocx", measure},
      {"sallocx", measure},
      {"tc_free", release}, {"tc_free_sized", release}, {"tc_cfree", release}, {"tc_delete", release},
      {"tc_delete_sized", release}, {"tc_deletearray", release}, {"tc_realloc", resize}, {"tc_malloc_size", measure},
      {"mi_free", release}, {"mi_free_size", release}, {"mi_free_aligned", release}, {"mi_free_size_aligned", release},
      {"mi_cfree", release}, {"mi_realloc", resize}, {"mi_usable_size", measure}, {"mi_malloc_size", measure},
      {"mi_malloc_usable_size", measure},
      {"_ZdlPv", release}, {"_ZdlPvm", release}, {"_ZdaPv", release}, {"_ZdaPvm", release}});
}();
// clang-format on

// Every one of them takes at most four words, and returns at most one.
using Function = void*(void*, std::size_t, std::size_t, std::size_t);

struct Guarded {
  std::atomic<const void*> original;
  Action action;
};

// A loader has 16 namespaces, and each libc three such functions. A closed one's may come back at another address.
constinit std::array<Guarded, 128> guarded{};
constinit std::size_t guarded_count = 0;
constinit std::atomic<bool> is_busy = false;

// jemalloc's flags have the logarithm of an alignment in their low six bits, and ask for zeros by the next.
void* resize_as_rallocx(void* block, std::size_t size, std::size_t flags) noexcept {
  void* const moved = memalign(std::size_t{1} << (flags & 63U), size);
  if (moved == nullptr) return nullptr;
  const std::size_t kept = std::min(size, malloc_usable_size(block));
  std::memcpy(moved, block, kept);
  if ((flags & 64U) != 0) std::memset(static_cast<char*>(moved) + kept, 0, size - kept);
  std::free(block);
  return moved;
}

// The library is linked so that these names are its own functions.
[[gnu::noinline]] void* keep_with_us(Action action, void* block, std::size_t size, std::size_t flags) noexcept {
  switch (action) {
    case Action::release:
      return std::free(block), nullptr;
    case Action::resize:
      return std::realloc(block, size);
    case Action::resize_with_flags:
      return resize_as_rallocx(block, size, flags);
    case Action::measure:
      break;
  }
  return to_pointer(malloc_usable_size(block));
}

template <std::size_t number>
void* guard(void* block, std::size_t second, std::size_t third, std::size_t fourth) noexcept {
  if (host::owns(block)) return keep_with_us(guarded[number].action, block, second, third);
  return reinterpret_cast<Function*>(const_cast<void*>(guarded[number].original.load()))(block, second, third, fourth);
}

constexpr auto guards = []<std::size_t... numbers>(std::index_sequence<numbers...>) {
  return std::array<Function*, sizeof...(numbers)>{guard<numbers>...};
}
(std::make_index_sequence<guarded.size()>());

const void* guard_for(const void* original) noexcept {
  for (std::size_t number = 0; number < guarded_count; ++number) {
    if (guarded[number].original == original) return reinterpret_cast<const void*>(guards[number]);
  }
  return nullptr;
}

// `first` begins the list of modules that may have looked its functions up already.
void guard_heap(const link_map& heap, const link_map* first) noexcept {
  std::array<loader::Definition, takers.size()> definitions{};
  std::size_t count = 0;
  for (const auto& [name, action] : takers) {
    const void* const original = loader::function_in(heap, name);
    if (original == nullptr || loader::own_code.contains(original)) continue;
    if (guard_for(original) == nullptr && guarded_count < guarded.size()) {
      guarded[guarded_count].action = action;
      guarded[guarded_count++].original = original;
    }
    if (const void* const in_front = guard_for(original)) definitions[count++] = {name, in_front};
  }
  if (count == 0 || loader::replace_definitions(heap, {definitions.data(), count}) != 0) return;
  for (const link_map* module = first; module != nullptr; module = module->l_next) {
    // A namespace's entry for the loader is a stand-in with no tables of its own.
    if (module->l_ld != nullptr && loader::is_real(module)) loader::replace_imports(*module, guard_for);
  }
}

const link_map* first_of(const link_map* module) noexcept {
  while (module->l_prev != nullptr) module = module->l_prev;
  return module;
}

template <class Type>
Type* function_in(const link_map& module, std::string_view name) noexcept {
  return reinterpret_cast<Type*>(const_cast<void*>(loader::function_in(module, name)));
}

}  // namespace

void guard_next_allocator() noexcept {
  const auto* const next =
      static_cast<const link_map*>(loader::handle_of(reinterpret_cast<const void*>(next_allocator::free.get())));
  if (next != nullptr && next != loader::handle_of(gnu_get_libc_version())) guard_heap(*next, first_of(next));
}

bool guard_namespace_of(const link_map& module) noexcept {
  if (is_busy.exchange(true)) return false;
  os::has_other_libc = true;
  const link_map* const first = first_of(&module);
  const link_map* heap = first;
  while (heap != nullptr && (heap->l_ld == nullptr || !loader::is_real(heap) || !loader::function_in(*heap, "free")))
    heap = heap->l_next;
  if (heap != nullptr && !loader::own_code.contains(loader::function_in(*heap, "free"))) {
    const foreign::Heap functions{function_in<void(void*)>(*heap, "free"),
                                  function_in<void*(void*, std::size_t)>(*heap, "realloc"),
                                  function_in<std::size_t(void*)>(*heap, "malloc_usable_size")};
    if (functions.realloc != nullptr && functions.usable_size != nullptr) foreign::note_heap_of_namespace(functions);
    guard_heap(*heap, first);
  }
  is_busy = false;
  return true;
}

}  // namespace hf::other_heaps
