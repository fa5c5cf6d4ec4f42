// A block may pass between the library and another allocator wherever it could without the preload.
#include <dlfcn.h>
#include <malloc.h>

#include "test/calls/doors.hpp"
#include "test/calls/modes.hpp"

namespace test {
namespace {

struct Heap {
  const char* owner;
  void* (*allocate)(std::size_t);
  void* (*resize)(void*, std::size_t);
  void (*release)(void*);
  std::size_t (*usable_size)(void*);
};

// A namespace has a libc of its own, and so a heap.
Heap heap_of_a_new_namespace() {
  void* const module = dlmopen(LM_ID_NEWLM, built("test/heap_module.so").c_str(), RTLD_NOW);
  if (module == nullptr) fail_step(dlerror());
  return {"the module", reinterpret_cast<decltype(Heap::allocate)>(dlsym(module, "module_malloc")),
          reinterpret_cast<decltype(Heap::resize)>(dlsym(module, "module_realloc")),
          reinterpret_cast<decltype(Heap::release)>(dlsym(module, "module_free")),
          reinterpret_cast<decltype(Heap::usable_size)>(dlsym(module, "module_usable_size"))};
}

void cross_both_ways(const std::vector<std::size_t>& sizes, void (*use)(const Heap&, char* block, std::size_t size)) {
  const Heap ours{"the program", malloc, realloc, free, malloc_usable_size}, theirs = heap_of_a_new_namespace();
  for (const auto& heaps : {std::pair{ours, theirs}, {theirs, ours}}) {
    for (const std::size_t size : sizes) {
      check_case(std::to_string(size) + " bytes from " + heaps.first.owner, [&] {
        for (const Heap& heap : {ours, theirs}) heap.release(heap.allocate(1));
        char* const block = static_cast<char*>(heaps.first.allocate(size));
        block[0] = block[size - 1] = 7;
        use(heaps.second, block, size);
        // Both heaps have to be sound afterwards.
        for (const Heap& heap : {theirs, ours}) touch(static_cast<char*>(heap.allocate(size)), std::min(size, MiB));
      });
    }
  }
}

void release_it(const Heap& heap, char* block, std::size_t) { heap.release(block); }

void measure_it(const Heap& heap, char* block, std::size_t size) {
  const std::size_t usable = heap.usable_size(block);
  CHECK(size <= usable && usable <= 4 * size);
  block[usable - 1] = 1;
}

void resize_it(const Heap& heap, char* block, std::size_t size) {
  char* const grown = static_cast<char*>(heap.resize(block, 2 * size));
  CHECK(grown[0] == 7 && grown[size - 1] == 7);
  grown[2 * size - 1] = 1;
  heap.release(grown);
}

// glibc tolerates the crossing for a block that is a mapping, and a free for one that fits a thread's cache.
WATCHED_SCENARIO(block_is_freed_across_dlmopen, each_mode()) { cross_both_ways({100, 1000, 4 * MiB}, release_it); }
WATCHED_SCENARIO(block_is_resized_across_dlmopen, each_heap()) { cross_both_ways({1500 * KiB, 4 * MiB}, resize_it); }

WATCHED_SCENARIO(block_is_measured_across_dlmopen, each_heap()) {
  cross_both_ways({100, 5000, 600 * KiB, 4 * MiB}, measure_it);
}

// glibc itself may abort here, since it looks for the block's neighbours in the wrong heap.
WATCHED_SCENARIO(block_of_any_size_crosses_dlmopen, {"POLICY=huge_first", "POLICY=auto", "HOST_LIMIT=8G"}) {
  cross_both_ways({5000, 70 * KiB, 600 * KiB}, release_it);
  cross_both_ways({100, 5000, 600 * KiB}, resize_it);
}

WATCHED_SCENARIO(free_that_is_an_ifunc_takes_both_kinds_of_block, {"POLICY=huge_first", "POLICY=auto"}) {
  void* const module = dlmopen(LM_ID_NEWLM, built("test/ifunc_module.so").c_str(), RTLD_NOW);
  if (module == nullptr) fail_step(dlerror());
  auto* const allocate = reinterpret_cast<decltype(&malloc)>(dlsym(module, "malloc"));
  auto* const release = reinterpret_cast<decltype(&free)>(dlsym(module, "free"));
  release(allocate(100));
  void* const ours = malloc(100);
  release(ours);
  // The thread's cache gives out the block that was freed last.
  CHECK(opaque(malloc(100)) == ours);
}

WATCHED_SCENARIO(later_library_mixes_mallocx_with_malloc, each_heap()) {
  const auto mix = [](const std::string& way, const std::string& settings) {
    return run({built("test/jemalloc_loader"), built("test/mallocx_module.so"), way}, settings);
  };
  if (mix("mallocx, free", "bare").status != 0) skip("this build has no jemalloc of the system's");
  for (const char* const way : {"mallocx, free", "mallocx, realloc", "mallocx, malloc_usable_size", "malloc, dallocx",
                                "malloc, sdallocx", "malloc, rallocx", "malloc, sallocx", "malloc, xallocx"}) {
    const Outcome outcome = mix(way, own_settings());
    if (outcome.status != 0 || !outcome.err.empty())
      dprintf(STDERR_FILENO, "%s: status %d %s\n", way, outcome.status, outcome.err.substr(0, 200).c_str());
  }
}

}  // namespace
}  // namespace test
