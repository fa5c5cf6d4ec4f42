#include "hooks/pinned/pinned_hook.hpp"

#include "hooks/backing/address_map.hpp"
#include "hooks/backing/counters.hpp"
#include "hooks/backing/driver_call.hpp"
#include "hooks/backing/locks.hpp"

namespace hf::pinned {
namespace {

struct Block {
  std::size_t size;
  Context context;
  Policy policy;
  std::uint32_t flags;
};

constinit AddressMap<Block> blocks;

void add(const void* address, const Block& block) noexcept {
  const auto held = hold(Lock::cuda_tables);
  if (blocks.put(to_number(address), block) == nullptr) remove_bytes(Space::pinned, block.size);
}

std::optional<Block> take(const void* address) noexcept {
  const auto held = hold(Lock::cuda_tables);
  const Block* const found = blocks.find(to_number(address));
  if (found == nullptr) return std::nullopt;
  const Block block = *found;
  blocks.erase(to_number(address));
  return block;
}

int allocate(void* /*context*/, hugefirst_request* request, hugefirst_block* out,
             const hugefirst_next* /*next*/) noexcept {
  const AllocationCall& call = allocation_call();
  const bool is_plain = request->call == HUGEFIRST_CALL_PLAIN;
  Block block{is_plain ? request->size : call.size, call.context, Policy{request->policy}, 0};
  unsigned int flags = call.flags;
  if (is_plain && block.policy.is_p2p()) {
    flags |= CU_MEMHOSTALLOC_PORTABLE;
    block.flags = HUGEFIRST_BLOCK_P2P;
  }
  const CUresult result =
      is_plain ? driver.cuMemHostAlloc(&out->address, block.size, flags) : call.forward(out->address);
  if (result == CUDA_SUCCESS && out->address != nullptr) {
    out->flags = block.flags;
    add_bytes(Space::pinned, block.size);
    add(out->address, block);
    count_placement(Space::pinned, block.flags);
    if (!is_plain) count(Space::pinned, Counter::registrations);
  }
  return status_of(result);
}

void release(void* /*context*/, hugefirst_block* freed, const hugefirst_next* /*next*/) noexcept {
  const std::optional<Block> block = take(freed->address);
  const CUresult result = release_call().forward(freed->address);
  if (block) result == CUDA_SUCCESS ? remove_bytes(Space::pinned, block->size) : add(freed->address, *block);
  status_of(result);
}

}  // namespace

constinit const hugefirst_hook hook = {.version = HUGEFIRST_INTERFACE_VERSION,
                                       .spaces = HUGEFIRST_PINNED,
                                       .min_size = 0,
                                       .allocate = allocate,
                                       .release = release,
                                       .context = nullptr,
                                       .match = nullptr,
                                       .flags = HUGEFIRST_HOOK_ALL_CALLS};

bool describe(const void* address, hugefirst_block_info& info) noexcept {
  const auto held = hold(Lock::cuda_tables);
  const Block* const block = blocks.find(to_number(address));
  if (block == nullptr) return false;
  info.size = block->size;
  info.policy = block->policy.value;
  info.flags = block->flags;
  info.device = block->context.device;
  return true;
}

void forget_context(const Context& context) noexcept {
  const auto held = hold(Lock::cuda_tables);
  blocks.erase_if([&](const auto& entry) {
    if (entry.second.context.id == context.id) remove_bytes(Space::pinned, entry.second.size);
    return entry.second.context.id == context.id;
  });
}

}  // namespace hf::pinned
