// The events of a trace, with its thread buffers merged into one order. Holds one chunk of each thread buffer at a
// time.
#pragma once

#include <functional>
#include <queue>

#include "cli/trace/call_tree.hpp"
#include "cli/trace/spaces.hpp"
#include "core/trace_codec.hpp"

namespace hf::cli {

struct Event {
  trace::Op op;
  std::uint64_t microseconds;
  std::uint64_t thread;
  std::array<std::uint64_t, 6> numbers;  // As trace::Op lists them, with a StackId in place of a slot.
  std::array<std::uint64_t, 2> addresses;
  trace::Attributes attributes;

  // For the kinds of event that have them.
  StackId stack() const { return static_cast<StackId>(numbers[0]); }
  std::uint64_t size() const { return numbers[1]; }
  Space space() const { return static_cast<Space>(numbers[0]); }
};

class Replay {
 public:
  // `advanced` is told of the file's bytes as they are read.
  Replay(TraceFile& file, CallTree& tree, std::function<void(std::uint64_t)> advanced = {});

  // Valid until the next call. Null at the end, and at the first damage, which is noted in the file.
  const Event* next();

  std::uint64_t threads() const { return threads_; }
  CallTree& tree() const { return tree_; }

  // The label for the name in a mapping's flags, or the root.
  StackId name_of_mapping(std::uint64_t flags) const;

  // Of a region. Empty if a cut trace no longer has it.
  std::string_view name(std::uint64_t id) const;

  // Whether a stack passes through a framework's allocator whose tensors are recorded.
  bool is_in_tensor_pool(StackId stack) const;

 private:
  struct ThreadBuffer {
    std::uint32_t number = 0;
    std::span<const TraceFile::Part> parts{};
    std::uint32_t next_sequence = 0;
    std::vector<std::uint8_t> bytes{};
    trace::Input records{}, addresses{};
    trace::AddressModel model{};
    std::uint64_t clock = 0;
    Event event{};
    std::vector<StackId> last_stack{};  // From the outermost frame in.
    tsl::robin_map<std::uint64_t, StackId> slots{};

    std::uint64_t turn() const { return clock * trace::max_thread_buffers + number; }
  };

  enum class Step { event, none, damage };

  bool load_part(ThreadBuffer& thread);
  void take_turn();
  Step read_record(ThreadBuffer& thread);
  Step advance(ThreadBuffer& thread, std::uint64_t clock);
  Step define_stack(ThreadBuffer& thread);
  StackId called_by(StackId caller, std::uint64_t module, std::uint64_t offset);
  const Event* stop();

  TraceFile& file_;
  CallTree& tree_;
  std::function<void(std::uint64_t)> advanced_;
  tsl::robin_map<std::uint64_t, std::uint32_t> binaries_;
  std::vector<ThreadBuffer> thread_buffers_;
  using Turn = std::pair<std::uint64_t, ThreadBuffer*>;
  std::priority_queue<Turn, std::vector<Turn>, std::greater<>> waiting_;
  ThreadBuffer* current_ = nullptr;
  std::uint64_t threads_ = 0;
  std::optional<std::uint32_t> tensor_pool_;
};

// The time of the last event, found several times as fast as by replaying.
std::uint64_t last_microseconds(TraceFile& file);

// The time up to which a checkpoint stands for the events, or 0.
std::uint64_t checkpoint_microseconds(TraceFile& file);

}  // namespace hf::cli
