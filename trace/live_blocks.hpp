// What must outlast a trace's old events under TRACE_LIMIT: the live blocks with their sites, and a coarse history.
// It learns from the records as they are flushed, so an event costs nothing more at the time.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <utility>

#include "core/range_map.hpp"
#include "core/span.hpp"
#include "core/trace_codec.hpp"
#include "core/trace_format.hpp"
#include "trace/reserve.hpp"

namespace hf::trace {

// Starts as zeros. Times are in microseconds.
struct LiveBlocks {
  static constexpr std::size_t spaces = 4, mapped_index = 3, max_steps = 256, usual_fineness = 8;

  struct Node {
    Node* caller;
    Frame frame;
    std::uint64_t hash;
    std::uint64_t slot;  // In the checkpoint that is being written, and 0 if it is not in that.
  };

  struct Held {
    std::int64_t bytes, blocks;

    bool operator==(const Held&) const = default;
  };

  struct Site {
    Node* stack;
    Attributes attributes;
    Held now, at_last_point, at_peak, at_resident_peak, written;
    std::uint64_t peaks_seen;
    Site* next_changed;
    bool is_changed, is_written;  // Since the last point; in the checkpoint that is being written.
  };

  struct Block {
    Site* site;
    std::uint64_t size, born;
  };

  struct Mapping {
    Span span;
    Site* site;
    std::uint64_t flags, resident_bytes;
  };

  // A block whose release may yet be undone.
  struct Tentative {
    std::uint64_t address, time;
    Block block;
  };

  struct Peak {
    std::uint64_t bytes, time, count;
  };

  using Numbers = std::array<std::uint64_t, 6>;

  static constexpr std::size_t index_of_space(std::uint64_t space) noexcept {
    return static_cast<std::size_t>(std::countr_zero(space | mapped_space_bit));
  }

  // False without memory, or for records that make no sense.
  [[nodiscard]] bool take(Input records, Input addresses, std::uint64_t sample_bytes) noexcept;

  // Keeps only what the checkpoint has needed. The next records are those of a new stream.
  void forget_the_unwritten() noexcept;

  // Leaves the history's points at most 1/fineness of their age apart, and a quarter of that of the whole time.
  void thin_history(std::uint64_t fineness) noexcept;

  void save_peak(Site& site) noexcept;
  std::uint64_t step_time() const noexcept { return std::uint64_t{1024} << doublings; }

  ReservedMap<Node> nodes;
  ReservedMap<Site> sites;
  std::array<ReservedMap<Block>, mapped_index> blocks;
  RangeMap<Mapping, ReservedMap<Mapping>> mappings;
  ReservedMap<Held, std::pair<std::uint64_t, Site*>> history;  // At each point in time, the sites that have changed.
  ReservedMap<Tentative> tentative;                            // By thread.

  std::uint64_t time, threads, failures, inherited_bytes;
  std::array<Peak, spaces> peaks;
  Peak resident_peak;
  Numbers highest_resident, last_resident;  // Those of two such records.

  // The four spaces, resident and huge bytes: now, and the highest in each step.
  Numbers levels;
  std::array<Numbers, max_steps> steps;
  std::size_t last_step, doublings;

 private:
  void take_record(Op op, const Numbers& numbers, std::uint64_t address, Input& records) noexcept;
  void define_stack(const Numbers& numbers, Input& records) noexcept;
  Site* site_of(std::uint64_t slot, const Attributes& attributes) noexcept;

  void advance(std::uint64_t new_time) noexcept;
  void add_point(std::uint64_t when) noexcept;
  void note_change(Site& site) noexcept;
  void set_level(std::size_t series, std::uint64_t bytes) noexcept;
  void note_resident(const Numbers& numbers) noexcept;

  void hold(Site& site, std::int64_t bytes, std::int64_t count) noexcept;
  void hold(const Block& block, int sign) noexcept;
  void add(std::uint64_t address, const Block& block) noexcept;
  Block remove(std::size_t space, std::uint64_t address) noexcept;
  void add_mapping(const Mapping& mapping) noexcept;
  void remove_mappings(Span span) noexcept;

  template <class Value>
  Value* checked(Value* made) noexcept {
    lacks_memory_ = lacks_memory_ || made == nullptr;
    return made;
  }

  bool lacks_memory_;
  std::uint64_t sample_bytes_, thread_, stream_time_;
  Site* changed_;
  std::uint64_t next_point_;
  std::size_t point_count_;
  std::array<std::uint64_t, 256> points_;
  Attributes attributes_;
  AddressModel model_;
  std::array<Node*, max_frames> last_stack_;
  std::array<Node*, stack_slots> slots_;
};

}  // namespace hf::trace
