#include "trace/checkpoint.hpp"

#include <algorithm>

#include "trace/compressor.hpp"
#include "trace/file.hpp"
#include "trace/live_blocks.hpp"
#include "trace/modules.hpp"
#include "trace/settings.hpp"

namespace hf::trace::checkpoint {
namespace {

using Site = LiveBlocks::Site;

constexpr std::size_t stream_bytes = 64 * KiB;

struct State {
  LiveBlocks live;
  Compressor compressor;
  IdSet needed;
  AddressModel model;
  std::array<LiveBlocks::Node*, max_frames> unwritten;
  struct {
    Streams streams;
    std::array<std::uint8_t, stream_bytes> records, addresses;
  } buffer;
};

constinit State* state = nullptr;

// Tells the past as changes in what each site held, and then lists what is live.
class CheckpointWriter {
 public:
  explicit CheckpointWriter(file::Successor& file) noexcept : file_(file) {
    state->model = {};
    state->needed.erase_if([](const auto&) { return true; });
    for (auto& [key, site] : live_.sites) site.written = {}, site.is_written = false;
    for (auto& [hash, node] : live_.nodes) node.slot = 0;
  }

  void write() noexcept {
    if (live_.inherited_bytes != 0) put(Op::inherited, {live_.inherited_bytes});
    put_past();
    put(Op::restore, {});
    put_live_blocks();
    if (live_.resident_peak.bytes != 0) put(Op::resident, live_.last_resident);
    put(Op::detail, {live_.threads, live_.failures});
    flush();
    if (!modules::add_loaded(state->needed)) file_.fail(ENOMEM);
    file_.add_names(state->needed);
  }

 private:
  void flush() noexcept {
    auto& buffer = state->buffer;
    const Streams streams{0, sequence_++,
                          Streams::pack(static_cast<std::size_t>(records_.cursor - buffer.records.data()),
                                        static_cast<std::size_t>(addresses_.cursor - buffer.addresses.data()))};
    const auto chunk = state->compressor.compress(streams, &buffer.streams, stream_bytes);
    if (chunk.empty()) file_.fail(ENOMEM);
    file_.append(SegmentKind::checkpoint, chunk);
    records_.cursor = buffer.records.data();
    addresses_.cursor = buffer.addresses.data();
  }

  void put(Op op, const LiveBlocks::Numbers& numbers, std::uint64_t address = 0) noexcept {
    constexpr std::ptrdiff_t max_record_bytes = 64;
    if (std::min(state->buffer.records.end() - records_.cursor, state->buffer.addresses.end() - addresses_.cursor) <
        max_record_bytes) {
      flush();
    }
    const Shape shape = shapes[*records_.cursor++ = static_cast<std::uint8_t>(op)];
    for (const std::uint64_t number : std::span(numbers).first(shape.numbers)) records_.number(number);
    if (shape.addresses != 0) state->model.write(address, addresses_);
  }

  void tick_to(std::uint64_t time) noexcept {
    if (time > time_) put(Op::tick, {time - std::exchange(time_, time)});
  }

  // Defines what it must, and returns the slot of the site's stack.
  std::uint64_t introduce(Site& site) noexcept {
    site.is_written = true;
    if (std::exchange(attributes_, site.attributes) != site.attributes) put(Op::attributes, attributes_.numbers());
    std::size_t count = 0;
    LiveBlocks::Node* node = site.stack;
    for (; node != nullptr && node->slot == 0 && count < max_frames; node = node->caller)
      state->unwritten[count++] = node;
    std::uint64_t slot = node != nullptr ? node->slot : 0;
    while (count-- > 0) {
      node = state->unwritten[count];
      put(Op::frame, {slot, node->frame.module, node->frame.offset});
      slot = node->slot = ++last_slot_;
      if (state->needed.put(node->frame.module, true) == nullptr) file_.fail(ENOMEM);
    }
    return slot;
  }

  void put_level(Site& site, LiveBlocks::Held from, LiveBlocks::Held to) noexcept {
    if (from == to) return;
    put(Op::level, {introduce(site), zigzag(static_cast<std::uint64_t>(to.bytes - from.bytes)),
                    zigzag(static_cast<std::uint64_t>(to.blocks - from.blocks))});
  }

  void put_step(std::size_t step) noexcept {
    LiveBlocks::Numbers kibibytes = live_.steps[step];
    for (std::uint64_t& bytes : kibibytes) bytes = round_up(bytes, KiB) / KiB;
    put(Op::past, kibibytes);
  }

  void put_points_until(std::uint64_t time) noexcept {
    for (auto* entry = live_.history.at_or_after(next_entry_); entry != nullptr && entry->first.first <= time;
         entry = live_.history.at_or_after(next_entry_)) {
      const auto [key, held] = *entry;
      Site& site = *key.second;
      if (held == site.written) live_.history.erase(key);
      tick_to(key.first);
      put_level(site, std::exchange(site.written, held), held);
      next_entry_ = {key.first, &site + 1};
    }
    tick_to(time);
  }

  // For an instant, the sites hold what they held at a peak. One past the spaces is the resident one.
  void put_peak(std::size_t which, std::size_t step) noexcept {
    const bool is_resident = which == LiveBlocks::spaces;
    const auto held_then = [&](Site& site) {
      live_.save_peak(site);
      return is_resident ? site.at_resident_peak : site.attributes.space == 1U << which ? site.at_peak : site.written;
    };
    for (auto& [key, site] : live_.sites) put_level(site, site.written, held_then(site));
    if (is_resident) put(Op::resident, live_.highest_resident);
    put_step(step);
    for (auto& [key, site] : live_.sites) put_level(site, held_then(site), site.written);
    put_step(step);
  }

  void put_past() noexcept {
    std::array<std::pair<std::uint64_t, std::size_t>, LiveBlocks::spaces + 1> peaks;
    for (std::size_t i = 0; i < peaks.size(); ++i) {
      const LiveBlocks::Peak& peak = i < LiveBlocks::spaces ? live_.peaks[i] : live_.resident_peak;
      peaks[i] = {peak.bytes != 0 ? peak.time : UINT64_MAX, i};
    }
    std::ranges::sort(peaks);
    for (std::size_t step = 0; step <= live_.last_step; ++step) {
      const std::uint64_t time = step * live_.step_time();
      put_points_until(time);
      put_step(step);
      for (const auto& [peak_time, which] : peaks) {
        if (peak_time / live_.step_time() != step) continue;
        put_points_until(peak_time);
        put_peak(which, step);
      }
    }
    put_points_until(live_.time);
  }

  void put_block(std::uint64_t address, const LiveBlocks::Block& block) noexcept {
    put(Op::held, {introduce(*block.site), block.size, block.born / 1000}, address);
  }

  void put_live_blocks() noexcept {
    constexpr std::uint64_t longest_realloc = 1'000'000;
    live_.tentative.erase_if([&](const auto& entry) {
      return entry.second.block.site == nullptr || live_.time - entry.second.time > longest_realloc;
    });
    for (const auto& [thread, undo] : live_.tentative) {
      put(Op::turn, {thread});
      put_block(undo.address, undo.block);
      put(Op::try_release, {undo.block.site->attributes.space}, undo.address);
    }
    for (auto& space : live_.blocks) {
      for (const auto& [address, block] : space) put_block(address, block);
    }
    for (const auto& [end, mapping] : live_.mappings) {
      put(Op::map, {introduce(*mapping.site), mapping.span.size(), mapping.flags}, mapping.span.start);
      if (state->needed.put(mapping.flags / mapped_name_unit, true) == nullptr) file_.fail(ENOMEM);
      put(Op::residency, {mapping.span.size(), mapping.resident_bytes}, mapping.span.start);
    }
  }

  file::Successor& file_;
  LiveBlocks& live_ = state->live;
  Output records_{state->buffer.records.data()}, addresses_{state->buffer.addresses.data()};
  Attributes attributes_;
  std::pair<std::uint64_t, Site*> next_entry_{};
  std::uint64_t time_ = 0, last_slot_ = 0;
  std::uint32_t sequence_ = 0;
};

// Each attempt gives up more of the past, so that the live blocks may fit. False when there is no more to give up.
bool shed(LiveBlocks& live, int attempt) noexcept {
  const auto forget_if = [&](auto is_forgotten) {
    live.history.erase_if([&](const auto& entry) { return is_forgotten(*entry.first.second); });
    for (auto& [key, site] : live.sites) {
      if (is_forgotten(site)) site.at_last_point = {};
    }
  };
  if (attempt == 0) {
    live.thin_history(LiveBlocks::usual_fineness / 2);
  } else if (attempt == 1) {
    forget_if([](const Site& site) { return site.now.blocks == 0; });
  } else if (attempt == 2) {
    live.thin_history(1);
  } else if (attempt == 3) {
    forget_if([](const Site&) { return true; });
  } else if (attempt == 4) {
    for (auto& [key, site] : live.sites) {
      live.save_peak(site);
      const auto peak_bytes =
          static_cast<std::int64_t>(live.peaks[LiveBlocks::index_of_space(site.attributes.space)].bytes);
      if (std::max(site.at_peak.bytes, site.at_resident_peak.bytes) < peak_bytes / 100)
        site.at_peak = site.at_resident_peak = {};
    }
  }
  return attempt <= 4;
}

}  // namespace

bool start() noexcept {
  return !file::is_limited() || (state = static_cast<State*>(file::map_for_this_process(sizeof(State)))) != nullptr;
}

bool take(std::span<const std::uint8_t> records, std::span<const std::uint8_t> addresses) noexcept {
  const bool is_taken = state->live.take(Input(records), Input(addresses), settings.sample_bytes);
  if (!is_taken) file::stop(ENOMEM);
  return is_taken;
}

bool begin_next_file() noexcept {
  for (int attempt = 0;; ++attempt) {
    file::Successor next;
    CheckpointWriter(next).write();
    if (next.is_too_large() && shed(state->live, attempt)) continue;
    state->live.forget_the_unwritten();
    modules::keep_only_code_in(state->needed);
    return next.finish(state->needed);
  }
}

}  // namespace hf::trace::checkpoint
