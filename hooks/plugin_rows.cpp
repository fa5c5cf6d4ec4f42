#include "hooks/plugin_rows.hpp"

#include <algorithm>
#include <atomic>

namespace hf::plugin_rows {
namespace {

// The first to bring a label claims a slot by its hash. The slot counts once the label has been copied.
struct Slot {
  std::atomic<std::uint64_t> key, value;
  std::atomic<bool> is_ready;
  std::uint32_t kind;
  std::array<char, max_label_bytes + 1> label;
};

constinit std::array<Slot, max_plugin_rows> slots{};

}  // namespace

bool set(const PluginRow& row) noexcept {
  std::uint64_t key = 0;
  for (const char letter : row.label) key = (key ^ static_cast<unsigned char>(letter)) * 0x100000001b3;
  key = key << 1U | 1U;
  for (Slot& slot : slots) {
    std::uint64_t found = 0;
    const bool is_new = slot.key.compare_exchange_strong(found, key);
    if (!is_new && found != key) continue;
    slot.value = row.value;
    if (!is_new) return true;
    slot.kind = row.kind;
    Writer{slot.label}(row.label);
    return slot.is_ready = true;
  }
  return false;
}

std::span<const PluginRow> read() noexcept {
  static constinit std::array<PluginRow, max_plugin_rows> rows{};
  std::size_t count = 0;
  for (const Slot& slot : slots) {
    if (slot.is_ready) rows[count++] = {slot.label.data(), slot.value, slot.kind};
  }
  return {rows.data(), count};
}

void restart_in_child() noexcept {
  for (Slot& slot : slots) {
    if (slot.key != 0) slot.value = 0;
  }
}

}  // namespace hf::plugin_rows
