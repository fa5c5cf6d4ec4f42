#include "hooks/registry.hpp"

#include <algorithm>
#include <array>
#include <span>

#include "os/memory.hpp"
#include "runtime/fast_path_limit.hpp"
#include "runtime/locks.hpp"
#include "runtime/process.hpp"
#include "trace/recorder.hpp"

namespace hf::registry {
namespace {

// Raw storage keeps this table out of the library's data segment: a Match does not start as zeros.
struct Record {
  Hook hook;
  std::array<char, max_match_bytes + 1> match_text;
};
constinit Record* records = nullptr;
constinit std::size_t record_count = 0;

constinit std::array<const Hook*, max_active_hooks> active{};
constinit std::size_t active_size = 0;
constinit std::atomic<bool> had_user_hooks = false;

constinit PerSpace<Hook> last_hooks{};
constinit Hook no_hook{};

std::string_view match_text_of(const hugefirst_hook& hook) noexcept { return hook.match == nullptr ? "" : hook.match; }

bool is_same(const hugefirst_hook& a, const hugefirst_hook& b) noexcept {
  return a.allocate == b.allocate && a.release == b.release && a.context == b.context && a.spaces == b.spaces &&
         a.min_size == b.min_size && a.flags == b.flags && match_text_of(a) == match_text_of(b);
}

const Hook* find_record(const hugefirst_hook& hook) noexcept {
  for (const Record& record : std::span(records, record_count)) {
    if (is_same(record.hook.api, hook)) return &record.hook;
  }
  return nullptr;
}

const Hook* add_record(const hugefirst_hook& api, Origin origin) noexcept {
  if (records == nullptr) records = static_cast<Record*>(os::map_table(max_distinct_hooks * sizeof(Record)));
  if (records == nullptr || record_count == max_distinct_hooks) return nullptr;
  Record& record = *new (&records[record_count++]) Record{{api, {}, origin}, {}};
  std::ranges::copy(match_text_of(api), record.match_text.begin());
  record.hook.api.match = record.match_text.data();
  parse_match(record.match_text.data(), record.hook.match);
  if (!record.hook.match.program.empty()) record.hook.match.narrow_to(process::program());
  record.hook.match.spaces &= api.spaces;
  record.hook.match.min_bytes = std::max(record.hook.match.min_bytes, api.min_size);
  return &record.hook;
}

// All or nothing.
bool publish(std::span<const Hook* const> hooks) noexcept {
  PerSpace<const Link*> fronts{};
  std::size_t min_host_bytes = unlimited;
  for (const Space space : spaces) {
    fronts[space] = links::last(space);
    for (auto hook = hooks.rbegin(); hook != hooks.rend(); ++hook) {
      const Match& match = (*hook)->match;
      if (space == Space::host ? !match.admits_host() : (match.spaces & bit(space)) == 0) continue;
      fronts[space] = links::prepend(*hook, fronts[space]);
      if (fronts[space] == nullptr) return false;
      if (space == Space::host) min_host_bytes = std::min(min_host_bytes, match.min_bytes);
    }
  }
  for (const Space space : spaces) chains[space].store(fronts[space], std::memory_order_release);
  const Hook& first_hook = *fronts[Space::host]->hook;
  const bool catches_all = !trace::is_on && first_hook.origin == Origin::user && first_hook.match.min_bytes == 0 &&
                           first_hook.match.max_bytes == unlimited && first_hook.match.caller.empty();
  catch_all.store(catches_all ? fronts[Space::host] : nullptr, std::memory_order_release);
  fast_path::set_limit(fast_path::Reason::hooks, min_host_bytes);
  std::ranges::copy(hooks, active.begin());
  active_size = hooks.size();
  return true;
}

int check(const hugefirst_hook& hook, Writer& complaint) noexcept {
  if (hook.version == 0 || hook.version > HUGEFIRST_INTERFACE_VERSION) {
    complaint("it has interface version ", hook.version, ", and this library has ", HUGEFIRST_INTERFACE_VERSION);
    return HUGEFIRST_ERROR_VERSION;
  }
  Match match;
  if (hook.allocate == nullptr) {
    complaint("it has no allocate function");
  } else if (hook.spaces == 0 || (hook.spaces & ~every_space) != 0) {
    complaint("its spaces are not HUGEFIRST_HOST, HUGEFIRST_DEVICE or HUGEFIRST_PINNED");
  } else if ((hook.flags & ~std::uint32_t{HUGEFIRST_HOOK_ALL_CALLS}) != 0) {
    complaint("it has unknown flags");
  } else if (match_text_of(hook).size() > max_match_bytes) {
    complaint("its conditions are longer than ", max_match_bytes, " bytes");
  } else if (const auto error = parse_match(match_text_of(hook), match)) {
    complaint('"', Printable{error->at}, "\": ", error->problem);
  } else {
    return HUGEFIRST_OK;
  }
  return HUGEFIRST_ERROR_INVALID_ARGUMENT;
}

}  // namespace

void set_last_hook(Space space, const hugefirst_hook& hook) noexcept {
  no_hook.api.release = [](void*, hugefirst_block*, const Link*) {};
  links::nowhere->hook = &no_hook;
  last_hooks[space].api = hook;
  links::last(space)->hook = &last_hooks[space];
  chains[space] = links::last(space);
}

Added add(const hugefirst_hook& hook, Origin origin, Writer& complaint) noexcept {
  if (const int status = check(hook, complaint)) return {status, false};
  const auto held = hold(Lock::hooks);
  const Hook* record = find_record(hook);
  const bool is_new = record == nullptr;
  auto hooks = active;
  if (!is_new && std::count(hooks.begin(), hooks.begin() + active_size, record) != 0) {
    complaint("it is already registered");
    return {HUGEFIRST_ERROR_INVALID_ARGUMENT, false};
  }
  if (active_size < max_active_hooks) {
    if (is_new) record = add_record(hook, origin);
    hooks[active_size] = record;
    if (origin == Origin::user) had_user_hooks = true;
    if (record != nullptr && publish({hooks.data(), active_size + 1})) return {HUGEFIRST_OK, is_new};
  }
  complaint("a process can have ", max_active_hooks, " hooks at a time, and ", max_distinct_hooks, " different ones");
  return {HUGEFIRST_ERROR_TOO_MANY_HOOKS, false};
}

int remove(const hugefirst_hook& hook) noexcept {
  if (hook.version == 0 || hook.version > HUGEFIRST_INTERFACE_VERSION) return HUGEFIRST_ERROR_VERSION;
  const auto held = hold(Lock::hooks);
  auto hooks = active;
  auto* const end = std::remove(hooks.begin(), hooks.begin() + active_size, find_record(hook));
  if (end == hooks.begin() + active_size) return HUGEFIRST_ERROR_INVALID_ARGUMENT;
  return publish({hooks.begin(), end}) ? HUGEFIRST_OK : HUGEFIRST_ERROR_TOO_MANY_HOOKS;
}

std::size_t active_count() noexcept {
  const auto held = hold(Lock::hooks);
  return active_size;
}

void truncate(std::size_t count) noexcept {
  const auto held = hold(Lock::hooks);
  const auto hooks = active;
  publish({hooks.data(), std::min(count, active_size)});
}

void refresh() noexcept { truncate(max_active_hooks); }

bool has_had_user_hooks() noexcept { return had_user_hooks.load(std::memory_order_relaxed); }

}  // namespace hf::registry
