// A hook on every call takes the hook fast path, and one with a condition the long way. Neither may be able to tell.
#include <malloc.h>

#include <array>
#include <cstring>

#include "test/harness/api.hpp"
#include "test/harness/kernel.hpp"

using namespace test;

namespace {

// Small enough for the fast path, and a size that nothing else asks for.
constexpr std::size_t marked_bytes = 1237;

using Allocate = int (*)(hugefirst_request*, hugefirst_block*, const hugefirst_next*);

Allocate on_marked;
void* marked_block;
std::size_t header_bytes, released_bytes;

int pass_on(hugefirst_request* request, hugefirst_block* block, const hugefirst_next* next) {
  return hugefirst_next_allocate(next, request, block);
}

void on_both_paths(Allocate allocate, void (*check)()) {
  for (const char* const match : {"", "size<=1G"}) {
    hugefirst_hook hook = make_hook(
        HUGEFIRST_HOST, 0,
        [](void*, hugefirst_request* request, hugefirst_block* block, const hugefirst_next* next) {
          if (request->size != marked_bytes) return pass_on(request, block, next);
          const int status = on_marked(request, block, next);
          marked_block = status == HUGEFIRST_OK ? block->address : nullptr;
          return status;
        },
        [](void*, hugefirst_block* block, const hugefirst_next* next) {
          if (block->address == marked_block) {
            released_bytes += block->size;
            marked_block = nullptr;
            block->address = static_cast<char*>(block->address) - header_bytes;
            errno = EIO;
          }
          hugefirst_next_release(next, block);
        });
    hook.match = match;
    on_marked = allocate;
    add(hook);
    // The first block in a granule always goes the long way.
    for (int round = 0; round < 3; ++round) {
      released_bytes = 0;
      check();
    }
    CHECK_EQ(hugefirst_hook_remove(&hook), HUGEFIRST_OK);
  }
}

void check_plain_use() {
  errno = 0;
  void* const block = opaque(malloc(marked_bytes));
  CHECK(block == marked_block && is_aligned(block, 16));
  CHECK_EQ(malloc_usable_size(block), marked_bytes);
  fill(block, marked_bytes);
  free(block);
  CHECK_EQ(released_bytes, marked_bytes);
  CHECK_EQ(opaque(errno), 0);
}

void check_refusal() {
  CHECK(opaque(malloc(marked_bytes)) == nullptr && errno == ENOMEM);
  CHECK_EQ(released_bytes, 0);
}

}  // namespace

SCENARIO(on_both_paths_a_hook_sees_the_request_but_not_its_own, {""}) {
  on_both_paths(
      [](hugefirst_request* request, hugefirst_block* block, const hugefirst_next* next) {
        CHECK(request->alignment == 16 && request->policy == HUGEFIRST_AUTO && request->flags == 0);
        CHECK(request->device == -1 && block->address == nullptr && hugefirst_caller(request) == request->caller);
        free(opaque(malloc(marked_bytes)));
        errno = EIO;
        return pass_on(request, block, next);
      },
      check_plain_use);
}

SCENARIO(on_both_paths_a_hook_wraps_or_serves_a_block, {""}) {
  header_bytes = 32;
  on_both_paths(
      [](hugefirst_request* request, hugefirst_block* block, const hugefirst_next* next) {
        request->size += header_bytes;
        const int status = pass_on(request, block, next);
        *block = {static_cast<char*>(block->address) + header_bytes, marked_bytes, block->space, block->flags};
        return status;
      },
      check_plain_use);
  on_both_paths(
      [](hugefirst_request*, hugefirst_block* block, const hugefirst_next*) -> int {
        alignas(16) static std::array<char, marked_bytes> memory;
        block->address = memory.data();
        return HUGEFIRST_OK;
      },
      check_plain_use);
}

SCENARIO(on_both_paths_a_hook_rewrites_a_request, {""}) {
  need_thp();
  on_both_paths(
      [](hugefirst_request* request, hugefirst_block* block, const hugefirst_next* next) {
        request->policy = HUGEFIRST_HUGE_ONLY;
        request->alignment = 4096;
        return pass_on(request, block, next);
      },
      [] {
        void* const block = opaque(malloc(marked_bytes));
        CHECK(is_aligned(block, 4096) && pages_around(block, marked_bytes).are_all_huge());
        free(block);
        CHECK_EQ(released_bytes, marked_bytes);
      });
}

SCENARIO(on_both_paths_a_hook_refuses_before_or_after_passing_on, {""}) {
  on_both_paths(
      [](hugefirst_request*, hugefirst_block*, const hugefirst_next*) -> int { return HUGEFIRST_ERROR_OUT_OF_MEMORY; },
      check_refusal);
  on_both_paths(
      [](hugefirst_request* request, hugefirst_block* block, const hugefirst_next* next) -> int {
        CHECK_EQ(pass_on(request, block, next), HUGEFIRST_OK);
        hugefirst_next_release(next, block);
        return HUGEFIRST_ERROR_OUT_OF_MEMORY;
      },
      check_refusal);
  CHECK_EQ(statistics(HUGEFIRST_HOST).failures, 12);
}
