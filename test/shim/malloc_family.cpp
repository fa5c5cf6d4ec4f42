// The whole family, and its edges. Each scenario also runs bare, which shows that it expects what glibc does.
#include <dlfcn.h>
#include <gnu/libc-version.h>
#include <malloc.h>
#include <sys/mman.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <new>
#include <random>
#include <utility>

#include "os/libc.hpp"
#include "test/harness/kernel.hpp"
#include "test/harness/scenario.hpp"

using namespace test;

namespace {

// The same contract holds for every way to serve the host space.
Settings every_way() {
  const std::string plugins = built("test/");
  return each_policy() + "bare" + "STATS=/dev/null" + "THRESHOLD=0" + "THRESHOLD=64M" + "no_thp" + "HOST_LIMIT=100P" +
         "POLICY=off & STATS=/dev/null" + "RULES=size=100-9000 policy=huge_only; size>=2M policy=normal_only_p2p" +
         "HOOKS=fail nth=1000000000" + "HOOKS=forbid after=1000min" + "HOOKS=spill" +
         ("HOOKS=" + plugins + "watcher.so") + ("HOOKS=" + plugins + "sdk_form.so") +
         ("HOOKS=" + plugins + "guard_bytes.so") +
         ("POLICY=off & HOOKS=" + plugins + "guard_bytes.so; " + plugins + "watcher.so; " + plugins + "sdk_form.so");
}

template <class Function>
Function* by_name(const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_DEFAULT, name));
}

using One = void*(std::size_t);
using Two = void*(std::size_t, std::size_t);

struct Way {
  std::size_t alignment;
  One* allocate;
};

const std::vector<Way> ways_to_allocate = {
    {16, [](std::size_t size) { return malloc(size); }},
    {16, [](std::size_t size) { return calloc(1, size); }},
    {16, [](std::size_t size) { return realloc(nullptr, size); }},
    {16, [](std::size_t size) { return reallocarray(nullptr, size, 1); }},
    {64, [](std::size_t size) { return aligned_alloc(64, size); }},
    {256, [](std::size_t size) { return memalign(256, size); }},
    {8192,
     [](std::size_t size) {
       void* block = nullptr;
       return posix_memalign(&block, 8192, size) == 0 ? block : nullptr;
     }},
    {page_size, [](std::size_t size) { return valloc(size); }},
    {page_size, [](std::size_t size) { return pvalloc(size); }},
    {16, [](std::size_t size) { return by_name<One>("__libc_malloc")(size); }},
    {16, [](std::size_t size) { return by_name<Two>("__libc_calloc")(size, 1); }},
    {32, [](std::size_t size) { return by_name<Two>("__libc_memalign")(32, size); }},
    {page_size, [](std::size_t size) { return by_name<One>("__libc_valloc")(size); }},
    {page_size, [](std::size_t size) { return by_name<One>("__libc_pvalloc")(size); }},
    {16, [](std::size_t size) { return operator new(size); }},
    {16, [](std::size_t size) { return operator new[](size, std::nothrow); }},
    {128, [](std::size_t size) { return operator new (size, std::align_val_t{128}); }},
    {512, [](std::size_t size) { return operator new[](size, std::align_val_t{512}, std::nothrow); }},
};

void resize_then_free(void* block, std::size_t size, std::size_t new_size, void* (*resize)(void*, std::size_t)) {
  void* const resized = resize(block, new_size);
  CHECK(resized != nullptr && is_aligned(resized, 16));
  CHECK(is_filled(resized, std::min(size, new_size)));
  std::memset(resized, 0xee, new_size);
  free(resized);
}

template <class... Arguments>
void free_by_name(const char* name, void* block, Arguments... arguments) {
  auto* const function = by_name<void(void*, Arguments...)>(name);
  CHECK(function != nullptr || !is_preloaded());
  function != nullptr ? function(block, arguments...) : free(block);
}

const std::vector<void (*)(void*, std::size_t, std::size_t)> ways_to_release = {
    [](void* block, std::size_t, std::size_t) { free(block); },
    [](void* block, std::size_t, std::size_t) { free_by_name("__libc_free", block); },
    [](void* block, std::size_t size, std::size_t) { free_by_name("free_sized", block, size); },
    [](void* block, std::size_t size, std::size_t alignment) {
      free_by_name("free_aligned_sized", block, alignment, size);
    },
    [](void* block, std::size_t size, std::size_t) { operator delete(block, size); },
    [](void* block, std::size_t, std::size_t) { CHECK(realloc(block, opaque(0UL)) == nullptr); },
    [](void* block, std::size_t size, std::size_t) { resize_then_free(block, size, 300, realloc); },
    [](void* block, std::size_t size, std::size_t) {
      resize_then_free(block, size, 2 * MiB + 5, by_name<void*(void*, std::size_t)>("__libc_realloc"));
    },
};

template <class Call>
void check_fails_with(int error, Call call) {
  errno = 0;
  CHECK(opaque(call()) == nullptr);
  CHECK_EQ(errno, error);
}

}  // namespace

SCENARIO(every_allocation_with_every_release, every_way()) {
  for (const std::size_t size : {1UL, 5000UL, MiB, MiB + 1}) {
    for (const Way& way : ways_to_allocate) {
      for (const auto release : ways_to_release) {
        void* const block = opaque(way.allocate(size));
        CHECK(block != nullptr && is_aligned(block, way.alignment));
        const std::size_t usable = malloc_usable_size(block);
        CHECK_LE(size, usable);
        std::memset(block, 0xdd, usable);
        fill(block, std::min(size, 8 * KiB));
        release(block, std::min(size, 8 * KiB), way.alignment);
      }
    }
  }
}

SCENARIO(empty_and_tiny_blocks_are_distinct_and_aligned, every_way()) {
  std::vector<void*> blocks;
  for (std::size_t i = 0; i < 400; ++i) {
    for (void* const block : {malloc(opaque(i % 17)), calloc(opaque(i % 9), 1), realloc(opaque<void*>(nullptr), i % 9),
                              memalign(2, i % 9)}) {
      CHECK(block != nullptr && is_aligned(block, 16));
      CHECK(std::ranges::find(blocks, block) == blocks.end());
      blocks.push_back(block);
    }
  }
  for (void*& block : blocks) CHECK(is_aligned(block = realloc(block, opaque(3UL)), 16));
  for (void* const block : blocks) free(block);
  free(opaque<void*>(nullptr));
  CHECK_EQ(malloc_usable_size(opaque<void*>(nullptr)), 0);
}

SCENARIO(impossible_sizes_fail_with_enomem, every_way()) {
  for (const std::size_t old_size : {100UL, 3 * MiB}) {
    void* const kept = malloc(old_size);
    fill(kept, old_size);
    for (const std::size_t huge :
         {SIZE_MAX, SIZE_MAX - 15, SIZE_MAX - 4096, SIZE_MAX - 2 * MiB, SIZE_MAX / 2 + 1, 1UL << 50U}) {
      const std::size_t size = opaque(huge);
      check_fails_with(ENOMEM, [&] { return malloc(size); });
      check_fails_with(ENOMEM, [&] { return calloc(1, size); });
      check_fails_with(ENOMEM, [&] { return calloc(size, size); });
      check_fails_with(ENOMEM, [&] { return realloc(opaque(kept), size); });
      check_fails_with(ENOMEM, [&] { return reallocarray(opaque(kept), size, 1UL << 14U); });
      check_fails_with(ENOMEM, [&] { return memalign(4096, size); });
      check_fails_with(ENOMEM, [&] { return pvalloc(size); });
      void* untouched = kept;
      CHECK_EQ(posix_memalign(&untouched, 64, size), ENOMEM);
      CHECK(untouched == kept && is_filled(kept, old_size));
    }
    free(kept);
  }
}

SCENARIO(bad_alignments_get_glibcs_answers, every_way()) {
  void* block = nullptr;
  for (const std::size_t alignment : {0UL, 1UL, 4UL, 24UL, 4097UL})
    CHECK_EQ(posix_memalign(&block, opaque(alignment), 10), EINVAL);
  CHECK_EQ(posix_memalign(&block, opaque(1UL << 62U), 10), ENOMEM);
  CHECK(block == nullptr);
  check_fails_with(EINVAL, [] { return memalign(opaque(SIZE_MAX), 10); });
  for (const auto& [asked, given] : {std::pair{0UL, 16UL}, {3, 16}, {48, 64}, {5000, 8192}}) {
    CHECK((block = memalign(opaque(asked), 10)) != nullptr && is_aligned(block, given));
    free(block);
  }
  if (strverscmp(gnu_get_libc_version(), "2.38") >= 0) {
    check_fails_with(EINVAL, [] { return aligned_alloc(opaque(48UL), 96); });
  } else {
    CHECK((block = aligned_alloc(opaque(48UL), 96)) != nullptr && is_aligned(block, 64));
    free(block);
  }
}

SCENARIO(alignments_up_to_a_gibibyte, every_way()) {
  for (std::size_t alignment = 8; alignment <= GiB; alignment *= 2) {
    for (const std::size_t size : {0UL, 100UL, MiB, 3 * MiB}) {
      void* block = nullptr;
      CHECK_EQ(posix_memalign(&block, alignment, size), 0);
      CHECK(block != nullptr && is_aligned(block, alignment));
      std::memset(block, 1, size);
      free(block);
    }
  }
  CHECK_LE(status_bytes("VmHWM"), 128 * MiB);
}

SCENARIO(calloc_clears_reused_memory, every_way()) {
  for (const std::size_t size : {24UL, 5000UL, 600 * KiB, MiB + 1, 5 * MiB, 9 * MiB, 40 * MiB}) {
    for (int round = 0; round < 3; ++round) {
      void* const block = calloc(size, 1);
      CHECK(is_zero(block, size));
      std::memset(block, 0xff, malloc_usable_size(block));
      free(opaque(block));
      if (round == 1) malloc_trim(0);
    }
  }
}

SCENARIO(random_reallocs_keep_every_byte, every_way()) {
  std::mt19937_64 random(7);
  struct Block {
    void* address = nullptr;
    std::size_t size = 0;
    unsigned seed = 0;
  };
  std::vector<Block> blocks(6);
  for (unsigned step = 1; step < 150; ++step) {
    Block& block = blocks[random() % blocks.size()];
    const std::size_t size = 1 + random() % (std::size_t{12} << (random() % 5 * 5));
    if (random() % 4 == 0) free(std::exchange(block, {}).address);
    block.address = realloc(block.address, size);
    CHECK(is_filled(block.address, std::min(size, block.size), block.seed));
    fill(block.address, block.size = size, block.seed = step);
  }
  for (const Block& block : blocks) CHECK(is_filled(block.address, block.size, block.seed));
}

// Locked pages cannot be purged.
SCENARIO(errno_survives_success_and_failed_purges, each_policy() + "no_thp" + "HOST_LIMIT=1G" + "PAGES=hugetlb,thp") {
  for (const std::size_t size : {100UL, 200 * KiB, 3 * MiB, 300 * MiB}) {
    errno = EDOM;
    void* const block = opaque(malloc(size));
    CHECK_EQ(errno, EDOM);
    CHECK_EQ(mlock(block, 100), 0);
    free(block);
    if (option("POLICY") != "off") malloc_trim(0);
    CHECK_EQ(opaque(errno), EDOM);
  }
}

SCENARIO(malloc_trim_gives_memory_back, each_policy() + "bare" + "HOST_LIMIT=2G") {
  std::vector<void*> blocks(40'000);
  const std::size_t before = status_bytes("VmRSS");
  for (std::size_t i = 0; i < blocks.size(); ++i) {
    const std::size_t size = i % 2000 == 0 ? 5 * MiB : 3000;
    blocks[i] = std::memset(malloc(size), 1, size);
  }
  CHECK_LE(before + 200 * MiB, status_bytes("VmRSS"));
  for (void* const block : blocks) free(block);
  CHECK_EQ(malloc_trim(0), 1);
  CHECK_LE(status_bytes("VmRSS"), before + 24 * MiB);
}

#pragma weak mallinfo2
SCENARIO(mallinfo2_follows_the_heap, each_policy() + "bare") {
  if (!is_preloaded() && dlsym(RTLD_DEFAULT, "mallinfo2") == nullptr) skip("glibc has it since 2.33");
  const auto in_use = [] { return mallinfo2().uordblks + mallinfo2().hblkhd; };
  const std::size_t before = in_use();
  std::vector<void*> blocks = {malloc(64 * MiB)};
  for (int i = 0; i < 160; ++i) blocks.push_back(malloc(100 * KiB));
  CHECK_LE(before + 79 * MiB, in_use());
  CHECK_LE(in_use(), before + 86 * MiB);
  CHECK_LE(mallinfo2().uordblks, mallinfo2().arena);
  for (void* const block : blocks) free(block);
  CHECK_LE(in_use(), before + MiB);
}

SCENARIO(new_calls_the_handler_and_throws, every_way()) {
  static int calls = 0;
  std::set_new_handler([] {
    if (++calls == 3) std::set_new_handler(nullptr);
  });
  bool has_thrown = false;
  try {
    operator delete(opaque(operator new(opaque(1UL << 50U))));
  } catch (const std::bad_alloc&) {
    has_thrown = true;
  }
  CHECK(has_thrown && calls == 3);
  CHECK(opaque(operator new[](opaque(1UL << 50U), std::align_val_t{64}, std::nothrow)) == nullptr);
}

SCENARIO(programs_keep_their_own_cxx_runtime, {"bare"}) {
  for (const std::string& settings : each_policy()) {
    for (const std::string program : {"static_libstdcxx", "rpath_libstdcxx"}) {
      const Outcome outcome = run({built("test/" + program)}, settings), bare = run({built("test/" + program)}, "bare");
      CHECK_EQ(outcome.out, bare.out);
      CHECK_HAS(outcome.out, program == "static_libstdcxx" ? "runtime: none" : "/test/own-runtime/libstdc++");
      CHECK_HAS(outcome.out, "replaced new: 3, deletes: 3, caught bad_alloc");
    }
  }
}
