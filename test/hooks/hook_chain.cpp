// Hooks of the program's own, on the host.
#include <dlfcn.h>
#include <malloc.h>
#include <sys/mman.h>

#include <array>
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <random>
#include <thread>
#include <utility>

#include "test/harness/api.hpp"
#include "test/harness/kernel.hpp"

// After api.hpp, which makes the interface weak.
#include <hugefirst/mx.hpp>

using namespace test;

namespace {

// Larger than anything that the harness allocates, so that hooks see only the scenario's own blocks.
constexpr std::size_t hooked_bytes = 300 * KiB;

std::array<char, 256> journal;

void note(char letter) { journal.at(std::strlen(journal.data())) = letter; }
std::string take_journal() { return std::exchange(journal, {}).data(); }

// Notes its letter on the way down, and the capital on the way back.
hugefirst_hook noting(const char* letter, std::size_t min_size = hooked_bytes) {
  const auto on_allocate = [](void* context, hugefirst_request* request, hugefirst_block* block,
                              const hugefirst_next* next) {
    note(*static_cast<char*>(context));
    return hugefirst_next_allocate(next, request, block);
  };
  const auto on_release = [](void* context, hugefirst_block* block, const hugefirst_next* next) {
    note(static_cast<char>(std::toupper(*static_cast<char*>(context))));
    hugefirst_next_release(next, block);
  };
  return make_hook(HUGEFIRST_HOST, min_size, on_allocate, on_release, const_cast<char*>(letter));
}

// Serves from mappings of its own, a little off the page and full of rubbish.
hugefirst_hook serving() {
  const auto on_allocate = [](void*, hugefirst_request* request, hugefirst_block* block, const hugefirst_next*) -> int {
    note('s');
    block->size = request->size + 100;
    void* const start = mmap(nullptr, block->size + 32, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    block->address = std::memset(static_cast<char*>(start) + 32, 0xcc, block->size);
    return HUGEFIRST_OK;
  };
  const auto on_release = [](void*, hugefirst_block* block, const hugefirst_next* next) {
    note('S');
    CHECK_EQ(hugefirst_next_has_block(next), 0);
    CHECK_EQ(munmap(static_cast<char*>(block->address) - 32, block->size + 32), 0);
  };
  return make_hook(HUGEFIRST_HOST, hooked_bytes, on_allocate, on_release);
}

void allocate_and_free(std::size_t bytes) { free(opaque(malloc(bytes))); }

}  // namespace

SCENARIO(hooks_run_in_order_and_see_only_their_own_blocks, {"", "POLICY=huge_only", "POLICY=off"}) {
  void* const earlier = opaque(malloc(hooked_bytes));
  const hugefirst_hook first = add(noting("a"));
  add(noting("b", 2 * MiB));
  add(noting("c"));
  free(earlier);
  allocate_and_free(hooked_bytes - 1);
  CHECK_EQ(take_journal(), "");
  allocate_and_free(hooked_bytes);
  CHECK_EQ(take_journal(), "acAC");
  void* const block = opaque(malloc(2 * MiB));
  CHECK_EQ(hugefirst_hook_remove(&first), HUGEFIRST_OK);
  add(noting("d"));
  free(block);
  CHECK_EQ(take_journal(), "abcABC");
  allocate_and_free(hooked_bytes);
  CHECK_EQ(take_journal(), "cdCD");
}

SCENARIO(a_hook_sees_the_request_and_rewrites_it, {"POLICY=normal_only|high_band_width"}) {
  need_thp();
  static hugefirst_request seen;
  add(make_hook(HUGEFIRST_HOST, hooked_bytes,
                [](void*, hugefirst_request* request, hugefirst_block* block, const hugefirst_next* next) {
                  seen = *request;
                  *request = {5 * MiB, 64 * MiB, HUGEFIRST_HUGE_ONLY, seen.space, seen.call, seen.flags,
                              -1,      nullptr,  seen.caller};
                  return hugefirst_next_allocate(next, request, block);
                }));
  void* const block = opaque(calloc(2, hooked_bytes));
  CHECK(seen.size == 2 * hooked_bytes && seen.alignment == 16 && seen.space == HUGEFIRST_HOST && seen.device == -1);
  CHECK(seen.policy == (HUGEFIRST_NORMAL_ONLY | HUGEFIRST_HIGH_BAND_WIDTH) && seen.flags == HUGEFIRST_REQUEST_ZEROED);
  Dl_info caller{};
  CHECK(dladdr(seen.caller, &caller) != 0);
  CHECK_HAS(caller.dli_fname, "host_scenarios");
  CHECK(is_aligned(block, 64 * MiB) && malloc_usable_size(block) == 5 * MiB &&
        pages_around(block, 5 * MiB).are_all_huge());
}

SCENARIO(a_refusal_is_an_ordinary_failure, {"POLICY=huge_first"}) {
  void* const kept = malloc(3 * MiB);
  fill(kept, 3 * MiB);
  // It refuses only after the rest of the chain has served.
  add(make_hook(HUGEFIRST_HOST, hooked_bytes,
                [](void*, hugefirst_request* request, hugefirst_block* block, const hugefirst_next* next) -> int {
                  CHECK_EQ(hugefirst_next_allocate(next, request, block), HUGEFIRST_OK);
                  hugefirst_next_release(next, block);
                  return HUGEFIRST_ERROR_OUT_OF_MEMORY;
                }));
  add(noting("x", 100 * MiB));
  add(noting("a"));
  CHECK(opaque(malloc(hooked_bytes)) == nullptr && errno == ENOMEM);
  CHECK(opaque(realloc(opaque(kept), 30 * MiB)) == nullptr);
  CHECK_EQ(take_journal(), "aAaA");
  CHECK(is_filled(kept, 3 * MiB));
  CHECK_EQ(statistics(HUGEFIRST_HOST).failures, 2);
  CHECK_EQ(statistics(HUGEFIRST_HOST).live_bytes, 3 * MiB);
}

SCENARIO(a_served_block_returns_to_its_hook_after_removal, {"", "POLICY=off", "POLICY=huge_only"}) {
  add(noting("a"));
  const hugefirst_hook server = add(serving());
  add(noting("z"));
  void* const zeroed = opaque(calloc(hooked_bytes, 1));
  void* block = opaque(malloc(hooked_bytes));
  CHECK(is_zero(zeroed, hooked_bytes));
  CHECK_EQ(malloc_usable_size(block), hooked_bytes + 100);
  CHECK_EQ(describe(HUGEFIRST_HOST, block).flags, HUGEFIRST_BLOCK_FROM_HOOK);
  fill(block, hooked_bytes + 100);
  block = realloc(block, 3 * MiB);
  CHECK_EQ(take_journal(), "asasasAS");
  CHECK_EQ(hugefirst_hook_remove(&server), HUGEFIRST_OK);
  block = realloc(block, 2 * hooked_bytes);
  CHECK(is_filled(block, hooked_bytes + 100));
  CHECK_EQ(take_journal(), "azAS");
  free(zeroed);
  free(block);
  CHECK_EQ(take_journal(), "ASAZ");
}

SCENARIO(a_hooks_own_allocations_skip_hooks_and_rules, {"POLICY=huge_first & RULES=size>=1M policy=normal_only"}) {
  need_thp();
  static void* own;
  add(make_hook(HUGEFIRST_HOST, hooked_bytes,
                [](void*, hugefirst_request* request, hugefirst_block* block, const hugefirst_next* next) {
                  own = malloc(4 * MiB);
                  errno = EIO;
                  return hugefirst_next_allocate(next, request, block);
                }));
  add(noting("a"));
  errno = 0;
  allocate_and_free(hooked_bytes);
  CHECK_EQ(opaque(errno), 0);
  CHECK(pages_around(std::memset(own, 1, 4 * MiB), 4 * MiB).are_all_huge());
  free(own);
  CHECK_EQ(take_journal(), "aA");
}

SCENARIO(a_faulty_hook_fails_the_request_and_is_named, {"bare"}) {
  for (const auto& [fault, words] : {std::pair{"size", "too small"},
                                     {"address", "not aligned"},
                                     {"policy", "does not exist"},
                                     {"move", "no release"}}) {
    const Outcome outcome = run_helper("faulty_hook", "", {fault});
    CHECK_EQ(outcome.status, 0);
    CHECK_HAS(outcome.err, words);
    CHECK_EQ(split(outcome.err, "\n").size(), 1);
  }
}

HELPER(faulty_hook) {
  add(make_hook(HUGEFIRST_HOST, hooked_bytes,
                [](void*, hugefirst_request* request, hugefirst_block* block, const hugefirst_next* next) -> int {
                  alignas(16) static std::array<char, 3 * MiB> memory;
                  const std::string& fault = arguments().at(0);
                  if (fault == "address") return block->address = &memory[8], HUGEFIRST_OK;
                  if (fault == "size") request->size /= 2;
                  if (fault == "policy") request->policy = 77;
                  const int status = hugefirst_next_allocate(next, request, block);
                  if (fault == "move") block->address = static_cast<char*>(block->address) + 16;
                  return status;
                }));
  for (int i = 0; i < 2; ++i) CHECK(opaque(malloc(2 * MiB + 10)) == nullptr);
  CHECK_EQ(statistics(HUGEFIRST_HOST).live_bytes, 0);
}

SCENARIO(bad_registrations_are_refused_with_the_cause, {""}) {
  const auto check = [](auto change, int status, const char* cause) {
    hugefirst_hook hook = noting("a");
    change(hook);
    CHECK_HAS(standard_error_of([&] { CHECK_EQ(hugefirst_hook_register(&hook), status); }), cause);
  };
  check([](hugefirst_hook& hook) { hook.version = 2000; }, HUGEFIRST_ERROR_VERSION, "version 2000");
  check([](hugefirst_hook& hook) { hook.spaces = 8; }, HUGEFIRST_ERROR_INVALID_ARGUMENT, "spaces");
  check([](hugefirst_hook& hook) { hook.allocate = nullptr; }, HUGEFIRST_ERROR_INVALID_ARGUMENT, "no allocate");
  check([](hugefirst_hook& hook) { hook.match = "size>=lots"; }, HUGEFIRST_ERROR_INVALID_ARGUMENT, "\"size>=lots\"");
  const hugefirst_hook stranger = noting("q");
  CHECK_EQ(hugefirst_hook_remove(&stranger), HUGEFIRST_ERROR_INVALID_ARGUMENT);
  for (std::size_t i = 0; i < 64; ++i) add(noting("a", hooked_bytes + i));
  check([](hugefirst_hook&) {}, HUGEFIRST_ERROR_INVALID_ARGUMENT, "already");
  check([](hugefirst_hook& hook) { hook.min_size = GiB; }, HUGEFIRST_ERROR_TOO_MANY_HOOKS, "64 hooks");
}

SCENARIO(hooks_come_and_go_while_threads_allocate, {"", "POLICY=huge_only", "POLICY=off"}) {
  static std::array<std::atomic<long>, 3> outstanding, served;
  std::vector<hugefirst_hook> hooks;
  for (std::size_t i = 0; i < outstanding.size(); ++i) {
    // Each wraps the block in a header with its own number.
    const auto on_allocate = [](void* context, hugefirst_request* request, hugefirst_block* block,
                                const hugefirst_next* next) {
      const auto index = reinterpret_cast<std::size_t>(context);
      request->size += 16;
      const int status = hugefirst_next_allocate(next, request, block);
      *static_cast<std::size_t*>(block->address) = index;
      block->address = static_cast<char*>(block->address) + 16;
      block->size -= 16;
      ++outstanding[index], ++served[index];
      return status;
    };
    const auto on_release = [](void* context, hugefirst_block* block, const hugefirst_next* next) {
      block->address = static_cast<char*>(block->address) - 16;
      block->size += 16;
      CHECK_EQ(*static_cast<std::size_t*>(block->address), reinterpret_cast<std::size_t>(context));
      --outstanding[reinterpret_cast<std::size_t>(context)];
      hugefirst_next_release(next, block);
    };
    hooks.push_back(make_hook(HUGEFIRST_HOST, 600 * (i + 1), on_allocate, on_release, reinterpret_cast<void*>(i)));
  }

  // Blocks change threads through these, and carry their size.
  static std::array<std::atomic<void*>, 64> slots;
  const auto check_and_free = [](void* block) {
    if (block == nullptr) return;
    const std::size_t bytes = *static_cast<std::size_t*>(block);
    CHECK(malloc_usable_size(block) >= bytes + 8 && is_filled(static_cast<char*>(block) + 8, bytes));
    free(block);
  };
  std::atomic<int> running = 4;
  std::vector<std::thread> threads;
  threads.reserve(4);
  for (unsigned seed = 0; seed < 4; ++seed) {
    threads.emplace_back([&, seed] {
      std::minstd_rand random(seed + 1);
      for (int step = 0; step < 40'000; ++step) {
        const std::size_t bytes = random() % (step % 2000 == 0 ? 3 * MiB : 3000);
        void* const block = realloc(malloc(random() % 2000 + 1), bytes + 8);
        fill(static_cast<char*>(block) + 8, *static_cast<std::size_t*>(block) = bytes);
        check_and_free(slots[random() % slots.size()].exchange(block));
      }
      --running;
    });
  }
  for (std::minstd_rand random(9); running != 0; usleep(20)) {
    const hugefirst_hook& hook = hooks[random() % hooks.size()];
    if (hugefirst_hook_remove(&hook) != HUGEFIRST_OK) add(hook);
  }
  for (std::thread& thread : threads) thread.join();
  for (const hugefirst_hook& hook : hooks) hugefirst_hook_remove(&hook);
  for (std::atomic<void*>& slot : slots) check_and_free(slot);
  for (std::size_t i = 0; i < hooks.size(); ++i)
    CHECK(served[i] > 0 && outstanding[i] <= 1);  // libc keeps a table of exit handlers.
}

SCENARIO(the_sdk_form_needs_both_halves_and_never_cuts_a_size, {"POLICY=huge_first_p2p|low_band_width"}) {
  using namespace MxBase;
  static_assert(MX_MEM_MALLOC_HUGE_FIRST == 0 && MX_MEM_MALLOC_HUGE_ONLY == 1 && MX_MEM_MALLOC_NORMAL_ONLY == 2 &&
                MX_MEM_MALLOC_HUGE_FIRST_P2P == 3 && MX_MEM_MALLOC_HUGE_ONLY_P2P == 4 &&
                MX_MEM_MALLOC_NORMAL_ONLY_P2P == 5 && MX_MEM_TYPE_LOW_BAND_WIDTH == 0x100 &&
                MX_MEM_TYPE_HIGH_BAND_WIDTH == 0x1000);
  static const auto serve = [](char letter, void** out, std::size_t bytes, MxMemMallocPolicy policy) -> APP_ERROR {
    CHECK_EQ(policy, 0x103);
    if (bytes >= hooked_bytes) note(letter);
    return (*out = malloc(bytes)) != nullptr ? 0 : 1;
  };
  static const auto release = [](char letter, void* block) -> APP_ERROR {
    if (malloc_usable_size(block) >= hooked_bytes) note(letter);
    return free(block), 0;
  };
  CHECK_EQ(HostMallocFuncHookReg(
               [](void** out, unsigned int bytes, MxMemMallocPolicy policy) { return serve('n', out, bytes, policy); }),
           0);
  allocate_and_free(hooked_bytes);
  CHECK_EQ(take_journal(), "");
  CHECK_EQ(HostFreeFuncHookReg([](void* block) { return release('N', block); }), 0);
  void* const from_first_pair = opaque(malloc(hooked_bytes));
  void* const large = opaque(malloc(4 * GiB + hooked_bytes));
  if (large == nullptr) need("mmap", 5 * GiB);
  CHECK_LE(4 * GiB + hooked_bytes, malloc_usable_size(large));
  free(large);
  free(opaque(aligned_alloc(4096, hooked_bytes)));
  CHECK_EQ(take_journal(), "n");

  CHECK_EQ(HostFreeFuncHookReg([](void* block) { return release('W', block); }), 0);
  CHECK_EQ(HostMallocFuncHookReg(
               [](void** out, std::size_t bytes, MxMemMallocPolicy policy) { return serve('w', out, bytes, policy); }),
           0);
  allocate_and_free(4 * GiB + hooked_bytes);
  free(from_first_pair);
  CHECK_EQ(take_journal(), "wWN");
}
