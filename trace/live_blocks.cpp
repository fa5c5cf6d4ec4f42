#include "trace/live_blocks.hpp"

#include <algorithm>

#include "core/sampling.hpp"

namespace hf::trace {
namespace {

constexpr std::size_t resident_series = 4, huge_series = 5;

constexpr bool is_within_tables(Op op, const LiveBlocks::Numbers& numbers) noexcept {
  const auto is_space = [&] { return LiveBlocks::index_of_space(numbers[0]) < LiveBlocks::mapped_index; };
  switch (op) {
    case Op::stack:
      return numbers[0] < stack_slots && numbers[1] <= max_frames && numbers[2] <= max_frames - numbers[1];
    case Op::allocate:
    case Op::map:
      return numbers[0] < stack_slots;
    case Op::tick:
      return numbers[0] < max_clock;
    case Op::release:
    case Op::try_release:
    case Op::attributes:
      return is_space();
    default:
      return true;
  }
}

}  // namespace

void LiveBlocks::define_stack(const Numbers& numbers, Input& records) noexcept {
  Node* node = numbers[1] == 0 ? nullptr : last_stack_[numbers[1] - 1];
  for (std::size_t depth = numbers[1]; depth < numbers[1] + numbers[2]; ++depth) {
    const Frame frame{static_cast<std::uint32_t>(records.number()), static_cast<std::uint32_t>(records.number())};
    const std::uint64_t hash = hash_with(node != nullptr ? node->hash : 1, frame);
    Node* const known = nodes.find(hash);
    last_stack_[depth] = node = known != nullptr ? known : checked(nodes.put(hash, {node, frame, hash, 0}));
  }
  slots_[numbers[0]] = node;
}

LiveBlocks::Site* LiveBlocks::site_of(std::uint64_t slot, const Attributes& attributes) noexcept {
  Node* const stack = slots_[slot];
  std::uint64_t key = hash_with(to_number(stack), attributes.context);
  for (const std::uint64_t part : {attributes.space, attributes.call, static_cast<std::uint32_t>(attributes.device),
                                   attributes.policy, attributes.flags}) {
    key = hash_with(key, part);
  }
  if (Site* const known = sites.find(key)) return known;
  return checked(sites.put(key, {stack, attributes, {}, {}, {}, {}, {}, 0, nullptr, false, false}));
}

// The changes of a point that goes count as those of the next.
void LiveBlocks::thin_history(std::uint64_t fineness) noexcept {
  for (std::size_t later = point_count_; later-- > 2;) {
    const std::uint64_t gone = points_[later - 1], next = points_[later];
    if ((next - points_[later - 2]) * fineness > std::min(time - next, time / 4)) continue;
    for (auto* entry = history.at_or_after({gone, nullptr}); entry != nullptr && entry->first.first == gone;
         entry = history.at_or_after({gone, nullptr})) {
      const auto [key, held] = *entry;
      history.erase(key);
      if (history.find({next, key.second}) == nullptr) checked(history.put({next, key.second}, held));
    }
    std::copy(&points_[later], points_.data() + point_count_--, &points_[later - 1]);
  }
}

void LiveBlocks::add_point(std::uint64_t when) noexcept {
  next_point_ = time + std::max<std::uint64_t>(time / 1024, 1000);
  if (changed_ == nullptr || point_count_ == points_.size()) return;
  points_[point_count_++] = when;
  for (; changed_ != nullptr; changed_ = changed_->next_changed) {
    changed_->is_changed = false;
    if (std::exchange(changed_->at_last_point, changed_->now) != changed_->now)
      checked(history.put({when, changed_}, changed_->now));
  }
}

void LiveBlocks::note_change(Site& site) noexcept {
  if (!std::exchange(site.is_changed, true)) site.next_changed = std::exchange(changed_, &site);
}

void LiveBlocks::advance(std::uint64_t new_time) noexcept {
  const std::uint64_t before = std::exchange(time, std::max(time, new_time));
  if (time >= next_point_) {
    thin_history(usual_fineness);
    add_point(std::max(before, next_point_));
  }
  while (time >= (last_step + 1) * step_time()) {
    if (last_step + 1 == max_steps) {
      for (std::size_t i = 0; i < max_steps / 2; ++i)
        std::ranges::transform(steps[2 * i], steps[2 * i + 1], steps[i].begin(), std::ranges::max);
      last_step /= 2;
      ++doublings;
    }
    steps[++last_step] = levels;
  }
}

void LiveBlocks::set_level(std::size_t series, std::uint64_t bytes) noexcept {
  steps[last_step][series] = std::max(steps[last_step][series], levels[series] = bytes);
}

void LiveBlocks::note_resident(const Numbers& numbers) noexcept {
  last_resident = numbers;
  set_level(resident_series, numbers[1] + numbers[2] + numbers[3]);
  if (levels[resident_series] <= resident_peak.bytes) return;
  resident_peak = {levels[resident_series], time, 0};
  highest_resident = numbers;
  for (auto& [key, site] : sites) site.at_resident_peak = site.now;
}

// A site that has not changed since the last peak holds what it held then.
void LiveBlocks::save_peak(Site& site) noexcept {
  const std::uint64_t count = peaks[index_of_space(site.attributes.space)].count;
  if (std::exchange(site.peaks_seen, count) != count) site.at_peak = site.now;
}

void LiveBlocks::hold(Site& site, std::int64_t bytes, std::int64_t count) noexcept {
  save_peak(site);
  note_change(site);
  site.now = {site.now.bytes + bytes, site.now.blocks + count};
  const std::size_t space = index_of_space(site.attributes.space);
  // A tensor lies in a block that is counted already, and tells better who holds it.
  const bool is_tensor = site.attributes.call == tensor_call;
  if (!is_tensor) set_level(space, levels[space] + static_cast<std::uint64_t>(bytes));
  if (levels[space] + (is_tensor && bytes > 0 ? 1 : 0) > peaks[space].bytes)
    peaks[space] = {levels[space], time, peaks[space].count + 1};
}

void LiveBlocks::hold(const Block& block, int sign) noexcept {
  const bool is_sample = (block.site->attributes.flags & sampled) != 0 && block.size != 0;
  const std::uint64_t bytes = is_sample ? sampling::weighted_bytes(block.size, sample_bytes_) : block.size;
  hold(*block.site, sign * static_cast<std::int64_t>(bytes),
       sign * static_cast<std::int64_t>(is_sample ? (bytes + block.size / 2) / block.size : 1));
}

void LiveBlocks::add(std::uint64_t address, const Block& block) noexcept {
  if (block.site == nullptr) return;
  const std::size_t space = index_of_space(block.site->attributes.space);
  remove(space, address);
  if (checked(blocks[space].put(address, block)) != nullptr) hold(block, 1);
}

// Without a site if it was not there.
LiveBlocks::Block LiveBlocks::remove(std::size_t space, std::uint64_t address) noexcept {
  const Block* const found = blocks[space].find(address);
  if (found == nullptr) return {};
  const Block block = *found;
  blocks[space].erase(address);
  hold(block, -1);
  return block;
}

void LiveBlocks::add_mapping(const Mapping& mapping) noexcept {
  if (mapping.site == nullptr || mapping.span.start >= mapping.span.end) return;
  if (!mappings.add(mapping)) return void(lacks_memory_ = true);
  hold(*mapping.site, static_cast<std::int64_t>(mapping.resident_bytes), 1);
}

// What is left of a mapping keeps its share of the resident bytes.
void LiveBlocks::remove_mappings(Span span) noexcept {
  mappings.cut(
      span, [&](const Mapping& old) { hold(*old.site, -static_cast<std::int64_t>(old.resident_bytes), -1); },
      [&](const Mapping& old, Span rest) {
        const auto share = static_cast<std::uint64_t>(__uint128_t{old.resident_bytes} * rest.size() / old.span.size());
        add_mapping({rest, old.site, old.flags, share});
      });
}

void LiveBlocks::take_record(Op op, const Numbers& numbers, std::uint64_t address, Input& records) noexcept {
  switch (op) {
    case Op::allocate:
      if (attributes_.space != 0) add(address, {site_of(numbers[0], attributes_), numbers[1], time});
      return;
    case Op::release:
      remove(index_of_space(numbers[0]), address);
      return;
    case Op::try_release:
      checked(tentative.put(thread_, {address, time, remove(index_of_space(numbers[0]), address)}));
      return;
    case Op::keep:
      if (Tentative* const undo = tentative.find(thread_); undo != nullptr && undo->address == address)
        add(address, std::exchange(*undo, {}).block);
      return;
    case Op::context_gone:
      for (ReservedMap<Block>& space : std::span(blocks).subspan(1)) {
        space.erase_if([&](const auto& entry) {
          return entry.second.site->attributes.context == numbers[0] && (hold(entry.second, -1), true);
        });
      }
      return;
    case Op::map:
      remove_mappings({address, address + numbers[1]});
      return add_mapping(
          {{address, address + numbers[1]}, site_of(numbers[0], {.space = mapped_space_bit}), numbers[2], 0});
    case Op::unmap:
      return remove_mappings({address, address + numbers[0]});
    case Op::residency:
      if (Mapping* const mapping = mappings.find({address, address + numbers[0]}))
        hold(*mapping->site, static_cast<std::int64_t>(numbers[1] - std::exchange(mapping->resident_bytes, numbers[1])),
             0);
      return;
    case Op::resident:
      return note_resident(numbers);
    case Op::memory:
      set_level(resident_series, numbers[0]);
      return set_level(huge_series, numbers[1]);
    case Op::inherited:
      inherited_bytes = numbers[0];
      return;
    case Op::fail:
      ++failures;
      return;
    case Op::tick:
      return advance(stream_time_ += numbers[0]);
    case Op::stack:
      return define_stack(numbers, records);
    case Op::attributes:
      attributes_ = Attributes::from(numbers);
      return;
    case Op::thread:
      ++threads;
      [[fallthrough]];
    case Op::turn:
      thread_ = numbers[0];
      return;
    default:
      return;
  }
}

bool LiveBlocks::take(Input records, Input addresses, std::uint64_t sample_bytes) noexcept {
  sample_bytes_ = sample_bytes;
  while (!records.is_at_end() && !lacks_memory_) {
    const std::uint8_t code = records.byte();
    Numbers numbers{};
    // The buffer is a file, which anyone may have written over.
    if (code >= shapes.size()) return false;
    for (std::size_t i = 0; i < shapes[code].numbers; ++i) numbers[i] = records.number();
    std::uint64_t address = 0;
    for (std::size_t i = 0; i < shapes[code].addresses; ++i) address = model_.read(addresses);
    if (!is_within_tables(Op{code}, numbers)) return false;
    take_record(Op{code}, numbers, address, records);
  }
  return !lacks_memory_;
}

void LiveBlocks::forget_the_unwritten() noexcept {
  sites.erase_if([](const auto& entry) { return !entry.second.is_written; });
  nodes.erase_if([](const auto& entry) { return entry.second.slot == 0; });
  changed_ = nullptr;
  for (auto& [key, site] : sites) {
    site.is_changed = false;
    if (site.now != site.at_last_point) note_change(site);
  }
  stream_time_ = 0;
  attributes_ = {};
  model_ = {};
  std::ranges::fill(slots_, nullptr);
  std::ranges::fill(last_stack_, nullptr);
}

}  // namespace hf::trace
