#include "host/pages/foreign.hpp"

#include "host/common/next_allocator.hpp"
#include "host/pages/page_pool.hpp"
#include "os/module_list.hpp"
#include "runtime/page_map.hpp"

extern "C" void* __libc_stack_end;

namespace hf::foreign {
namespace {

// A heap's functions are stored before it is counted.
constinit std::array<Heap, 16> namespace_heaps{};
constinit std::atomic<std::size_t> namespace_count = 0;

// A thread's stack ends at libc's record of the thread, and the first thread's at its arguments.
bool is_on_own_stack(std::uintptr_t address) noexcept {
  const std::uintptr_t here = to_number(__builtin_frame_address(0));
  return std::ranges::any_of(std::array{to_number(arch::thread_pointer()), to_number(__libc_stack_end)},
                             [&](std::uintptr_t end) { return end - here < 64 * MiB && address - here < end - here; });
}

bool cannot_be_a_block(const void* block) noexcept {
  const std::uintptr_t address = to_number(block);
  return address % sizeof(void*) != 0 || !os::is_readable(address) || is_on_own_stack(address) ||
         loader::module_of(block) || !page_map::block_around(address).empty() || page_pool::holds(address);
}

// glibc has checks of its own for what is left.
Heap heap_for(const void* block) noexcept {
  if (cannot_be_a_block(block)) refuse_pointer();
  const Heap next{next_allocator::free.get(), next_allocator::realloc.get(), next_allocator::usable_size.get()};
  if (loader::handle_of(reinterpret_cast<const void*>(next.free)) != loader::handle_of(gnu_get_libc_version()))
    return next;
  for (std::size_t count = namespace_count, age = 0; age < std::min(count, namespace_heaps.size()); ++age) {
    const Heap& heap = namespace_heaps[(count - 1 - age) % namespace_heaps.size()];
    // Its namespace may have been closed.
    if (os::is_readable(to_number(reinterpret_cast<const void*>(heap.free)))) return heap;
  }
  return next;
}

}  // namespace

void note_heap_of_namespace(const Heap& heap) noexcept {
  namespace_heaps[namespace_count % namespace_heaps.size()] = heap;
  ++namespace_count;
}

void release(void* block) noexcept { heap_for(block).free(block); }

void* resize(void* block, std::size_t size) noexcept { return heap_for(block).realloc(block, size); }

std::size_t usable_size(void* block) noexcept {
  return cannot_be_a_block(block) ? 0 : heap_for(block).usable_size(block);
}

}  // namespace hf::foreign
