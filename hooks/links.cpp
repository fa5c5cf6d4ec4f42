#include "hooks/links.hpp"

#include "os/warn.hpp"
#include "runtime/locks.hpp"

namespace hf::links {
namespace {

constinit std::size_t used = 2 + spaces.size();

const Link* find(const Hook* hook, const Link* tail) noexcept {
  const Link* link = tail->first_in_front.load(std::memory_order_acquire);
  while (link != nullptr && link->hook != hook) link = link->sibling;
  return link;
}

}  // namespace

const Link* prepend(const Hook* hook, const Link* tail) noexcept {
  if (const Link* const known = find(hook, tail)) return known;
  const auto held = hold(Lock::links);
  if (const Link* const known = find(hook, tail)) return known;
  if (used == capacity) {
    static constinit WarnOnce warn_once;
    warn_once("hooks have been combined in more than ", capacity, " ways; new combinations are refused");
    return nullptr;
  }
  Link& link = table[used++];
  link.hook = hook;
  link.next = tail;
  link.sibling = tail->first_in_front.load(std::memory_order_relaxed);
  tail->first_in_front.store(&link, std::memory_order_release);
  return &link;
}

}  // namespace hf::links
