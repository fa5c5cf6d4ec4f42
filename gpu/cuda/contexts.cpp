#include "gpu/cuda/contexts.hpp"

#include <algorithm>

#include "runtime/address_map.hpp"
#include "runtime/locks.hpp"

namespace hf {

UsingContext::UsingContext(void* context) noexcept {
  CUcontext current = nullptr;
  result_ = driver.cuCtxGetCurrent(&current);
  if (result_ != CUDA_SUCCESS || current == context) return;
  result_ = driver.cuCtxPushCurrent_v2(static_cast<CUcontext>(context));
  is_pushed_ = result_ == CUDA_SUCCESS;
}

UsingContext::~UsingContext() {
  CUcontext popped = nullptr;
  if (is_pushed_) driver.cuCtxPopCurrent_v2(&popped);
}

namespace contexts {
namespace {

struct Record {
  Context context;
  Role role;
  int retains = 0;
};

struct Pair {
  Context from, to;
  Access access;
};

using PairKey = std::pair<std::uint64_t, std::uint64_t>;

constinit AddressMap<Record> records;
constinit AddressMap<Pair, PairKey> pairs;
constinit std::atomic<bool> has_pairs = false;
constinit std::atomic<bool> lost_a_pair = false;

[[gnu::tls_model("initial-exec")]] constinit thread_local Context last_seen;

// The driver's IDs start at 0. One before CUDA 12 has none, and only the calls that we intercept end a context there.
std::uint64_t id_of(CUcontext handle) noexcept {
  if (driver.cuCtxGetId.address == nullptr) {
    static constinit std::atomic<std::uint64_t> made_up = 0;
    const Context known = find(handle);
    return known ? known.id : ++made_up;
  }
  unsigned long long id = 0;
  return driver.cuCtxGetId(handle, &id) == CUDA_SUCCESS ? id + 1 : 0;
}

Context learn(CUcontext handle, std::uint64_t id, Role role) noexcept {
  Context context = find(handle);
  if (context.id != id) {
    if (context) forget(context);
    context = {handle, id, -1};
    const UsingContext use(handle);
    if (use.result() != CUDA_SUCCESS || driver.cuCtxGetDevice(&context.device) != CUDA_SUCCESS) return {};
    if (context.device >= max_devices) return {};
  }
  const auto held = hold(Lock::cuda_tables);
  if (Record* const known = records.find(to_number(handle))) {
    if (role == Role::primary) known->role = role;
    return known->context;
  }
  if (!records.empty() && records.begin()->second.context.device != context.device) spans_devices = true;
  return records.put(to_number(handle), {context, role}) != nullptr ? context : Context{};
}

}  // namespace

Context identify(CUcontext handle, Role role) noexcept {
  const std::uint64_t id = handle == nullptr ? 0 : id_of(handle);
  if (id == 0) return {};
  if (id != last_seen.id || role == Role::primary) last_seen = learn(handle, id, role);
  return last_seen;
}

Context current() noexcept {
  CUcontext handle = nullptr;
  return driver.cuCtxGetCurrent(&handle) == CUDA_SUCCESS ? identify(handle) : Context{};
}

Context of_stream(CUstream explicit_stream) noexcept {
  if (explicit_stream == CU_STREAM_LEGACY || explicit_stream == CU_STREAM_PER_THREAD) return current();
  CUcontext handle = nullptr;
  return driver.cuStreamGetCtx(explicit_stream, &handle) == CUDA_SUCCESS ? identify(handle) : Context{};
}

int count_retains(const Context& context, int step) noexcept {
  const auto held = hold(Lock::cuda_tables);
  Record* const record = records.find(to_number(context.handle));
  return record != nullptr ? record->retains = std::max(record->retains + step, 0) : 0;
}

Context find(CUcontext handle) noexcept {
  const auto held = hold(Lock::cuda_tables);
  const Record* const record = records.find(to_number(handle));
  return record != nullptr ? record->context : Context{};
}

Context find_primary(int device) noexcept {
  const auto held = hold(Lock::cuda_tables);
  for (const auto& [handle, record] : records) {
    if (record.role == Role::primary && record.context.device == device) return record.context;
  }
  return {};
}

void forget(const Context& context) noexcept {
  {
    const auto held = hold(Lock::cuda_tables);
    records.erase_if([&](const auto& entry) { return entry.second.context.id == context.id; });
    pairs.erase_if(
        [&](const auto& entry) { return entry.first.first == context.id || entry.first.second == context.id; });
  }
  on_gone(context);
}

bool any_known() noexcept {
  const auto held = hold(Lock::cuda_tables);
  return !records.empty();
}

void list_all(List& list) noexcept {
  const auto held = hold(Lock::cuda_tables);
  for (const auto& [handle, record] : records) list.add(record.context);
}

Access access(const Context& from, const Context& to) noexcept {
  const auto held = hold(Lock::cuda_tables);
  const Pair* const pair = pairs.find({from.id, to.id});
  return pair != nullptr ? pair->access : Access{};
}

void set_access(const Context& from, const Context& to, Access access) noexcept {
  const auto held = hold(Lock::cuda_tables);
  has_pairs = true;
  if (!from || !to || pairs.put({from.id, to.id}, {from, to, access}) == nullptr) lost_a_pair = true;
}

void list_peers(const Context& context, List& peers) noexcept {
  if (!has_pairs.load(std::memory_order_acquire)) return;
  const auto held = hold(Lock::cuda_tables);
  if (lost_a_pair) peers.mark_incomplete();
  const auto is_enabled = [](const Pair* pair) {
    return pair != nullptr && (pair->access.by_program || pair->access.by_us);
  };
  for (const auto& [ids, pair] : pairs) {
    if (!is_enabled(&pair)) continue;
    if (pair.to.id == context.id) peers.add(pair.from);
    if (pair.from.id == context.id && !is_enabled(pairs.find({ids.second, ids.first}))) peers.add(pair.to);
  }
}

}  // namespace contexts
}  // namespace hf
