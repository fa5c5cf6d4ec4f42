#include "cli/trace/replay.hpp"

#include <hugefirst/hook.h>

#include "cli/common/failure.hpp"

namespace hf::cli {

using trace::Op;

Replay::Replay(TraceFile& file, CallTree& tree, std::function<void(std::uint64_t)> advanced)
    : file_(file), tree_(tree), advanced_(std::move(advanced)) {
  for (const auto& [number, module] : file.modules()) {
    binaries_[number] = tree.number_of(module.binary);
    if (module.is_tensor_pool) tensor_pool_ = binaries_[number];
  }
  binaries_[0] = CallTree::generated_code;
  for (const auto& [number, parts] : file.thread_buffers()) thread_buffers_.push_back({number, parts});
  for (ThreadBuffer& thread : thread_buffers_) waiting_.emplace(thread.turn(), &thread);
  take_turn();
}

bool Replay::is_in_tensor_pool(StackId stack) const {
  while (tensor_pool_ && stack != CallTree::root && tree_[stack].frame.module != *tensor_pool_)
    stack = tree_[stack].caller;
  return tensor_pool_ && stack != CallTree::root;
}

StackId Replay::name_of_mapping(std::uint64_t flags) const {
  const auto name = file_.modules().find(flags / trace::mapped_name_unit);
  return name != file_.modules().end() && flags >= trace::mapped_name_unit ? tree_.label(name->second.binary.path)
                                                                           : CallTree::root;
}

std::string_view Replay::name(std::uint64_t id) const {
  const auto found = file_.modules().find(id);
  return found != file_.modules().end() ? found->second.binary.path : std::string_view();
}

void Replay::take_turn() {
  current_ = waiting_.empty() ? nullptr : waiting_.top().second;
  if (current_ != nullptr) waiting_.pop();
}

const Event* Replay::stop() {
  waiting_ = {};
  current_ = nullptr;
  return nullptr;
}

bool Replay::load_part(ThreadBuffer& thread) {
  const TraceFile::Part& part = thread.parts.front();
  thread.parts = thread.parts.subspan(1);
  // The other thread buffers end here too: without this one's events, theirs would show leaks that never were.
  if (part.sequence != thread.next_sequence++) {
    file_.note_problem(Ending::cut, "some of a thread's events are missing");
    return false;
  }
  const auto streams = file_.read(part, thread.bytes);
  if (!streams) return false;
  thread.records = trace::Input(std::span(thread.bytes).first(streams->record_bytes()));
  thread.addresses = trace::Input(std::span(thread.bytes).subspan(streams->record_bytes()));
  if (part.kind == trace::SegmentKind::checkpoint) thread.slots.emplace(0, CallTree::root);
  if (advanced_) advanced_(part.length);
  return true;
}

Replay::Step Replay::advance(ThreadBuffer& thread, std::uint64_t clock) {
  if (clock < thread.clock || clock > trace::max_clock) return Step::damage;
  thread.clock = clock;
  thread.event.microseconds = clock / trace::steps_per_microsecond;
  if (!waiting_.empty() && waiting_.top().first < thread.turn()) {
    waiting_.emplace(thread.turn(), &thread);
    take_turn();
  }
  return Step::none;
}

StackId Replay::called_by(StackId caller, std::uint64_t module, std::uint64_t offset) {
  const auto binary = binaries_.find(module);
  return tree_.called_by(caller, {binary != binaries_.end() ? binary->second : CallTree::unknown_binary,
                                  static_cast<std::uint32_t>(offset)});
}

Replay::Step Replay::define_stack(ThreadBuffer& thread) {
  const std::uint64_t slot = thread.event.numbers[0], shared = thread.event.numbers[1], added = thread.event.numbers[2];
  if (slot >= trace::stack_slots || shared > thread.last_stack.size() || added > trace::max_frames - shared) {
    return Step::damage;
  }
  thread.last_stack.resize(shared);
  StackId stack = shared == 0 ? CallTree::root : thread.last_stack.back();
  while (thread.last_stack.size() < shared + added) {
    const std::uint64_t module = thread.records.number();
    thread.last_stack.push_back(stack = called_by(stack, module, thread.records.number()));
  }
  thread.slots[slot] = stack;
  return Step::none;
}

inline Replay::Step Replay::read_record(ThreadBuffer& thread) {
  Event& event = thread.event;
  auto& numbers = event.numbers;
  const std::uint8_t code = thread.records.byte();
  if (code >= trace::shapes.size()) return Step::damage;
  event.op = Op{code};
  for (std::size_t i = 0; i < trace::shapes[code].numbers; ++i) numbers[i] = thread.records.number();
  for (std::size_t i = 0; i < trace::shapes[code].addresses; ++i)
    event.addresses[i] = thread.model.read(thread.addresses);
  const auto event_if = [](bool is_sound) { return is_sound ? Step::event : Step::damage; };
  const auto names_space = [&] {
    return numbers[0] <= every_space && is_space(static_cast<std::uint32_t>(numbers[0]));
  };
  const auto resolve_stack = [&] {
    const auto slot = thread.slots.find(numbers[0]);
    if (slot != thread.slots.end()) numbers[0] = slot->second;
    return slot != thread.slots.end();
  };

  switch (event.op) {
    case Op::allocate:
    case Op::held:
      return event_if(resolve_stack() && event.attributes.space != 0 && event.size() <= max_block_bytes);
    case Op::map:
      return event_if(resolve_stack() && event.size() <= UINT64_MAX - event.addresses[0]);
    case Op::unmap:
      return event_if(numbers[0] <= UINT64_MAX - event.addresses[0]);
    case Op::fail:
    case Op::level:
      return event_if(resolve_stack() && event.attributes.space != 0);
    case Op::settle:
      return event_if(resolve_stack() && std::max(numbers[2], numbers[3]) <= HUGEFIRST_SETTLE_PIN);
    case Op::release:
    case Op::try_release:
    case Op::keep:
    case Op::measure:
      return event_if(names_space());
    case Op::tick:
      return advance(thread,
                     (event.microseconds + std::min(numbers[0], trace::max_clock)) * trace::steps_per_microsecond);
    case Op::step:
      return advance(thread, thread.clock + numbers[0]);
    case Op::stack:
      return define_stack(thread);
    case Op::attributes:
      event.attributes = trace::Attributes::from(numbers);
      return names_space() || numbers[0] == trace::mapped_space_bit ? Step::none : Step::damage;
    case Op::thread:
      ++threads_;
      [[fallthrough]];
    case Op::turn:
      event.thread = numbers[0];
      return Step::none;
    case Op::frame:
      if (!resolve_stack()) return Step::damage;
      thread.slots.emplace(thread.slots.size(), called_by(event.stack(), numbers[1], numbers[2]));
      return Step::none;
    case Op::cached:
      return event_if(numbers[0] <= INT32_MAX);
    case Op::refusal:
      return event_if(numbers[0] < static_cast<std::uint64_t>(trace::Limit::count));
    case Op::detail:
      threads_ += numbers[0];
      return Step::event;
    default:
      return Step::event;
  }
}

const Event* Replay::next() {
  while (current_ != nullptr) {
    ThreadBuffer& thread = *current_;
    if (thread.records.is_at_end()) [[unlikely]] {
      if (thread.parts.empty()) {
        thread = {};
        take_turn();
      } else if (!load_part(thread)) {
        return stop();
      }
      continue;
    }
    const Step step = read_record(thread);
    if (step == Step::damage || thread.records.has_failed() || thread.addresses.has_failed()) [[unlikely]] {
      file_.note_problem(Ending::damaged, fmt::format("an event at {:.3f} s makes no sense",
                                                      static_cast<double>(thread.event.microseconds) / 1e6));
      return stop();
    }
    if (step == Step::event) return &thread.event;
  }
  return nullptr;
}

namespace {

// Up to the first gap or nonsense.
std::uint64_t last_clock(TraceFile& file, std::span<const TraceFile::Part> parts) {
  constexpr std::uint64_t steps = trace::steps_per_microsecond;
  std::uint64_t clock = 0;
  std::vector<std::uint8_t> bytes;
  for (std::uint32_t sequence = 0; sequence < parts.size() && parts[sequence].sequence == sequence; ++sequence) {
    const auto streams = file.read(parts[sequence], bytes);
    if (!streams) break;
    for (trace::Input records({bytes.data(), streams->record_bytes()}); !records.is_at_end();) {
      const std::uint8_t code = records.byte();
      if (code >= trace::shapes.size()) return clock;
      std::uint64_t value = 0;
      for (std::size_t i = 0; i < trace::shapes[code].numbers; ++i) value = records.number();
      if (Op{code} == Op::stack) records.skip_numbers(2 * value);
      if (Op{code} != Op::tick && Op{code} != Op::step) continue;
      const std::uint64_t later = Op{code} == Op::tick ? (clock / steps + value) * steps : clock + value;
      if (std::max(value, later) > trace::max_clock) return clock;
      clock = std::max(clock, later);
    }
  }
  return clock;
}

}  // namespace

std::uint64_t checkpoint_microseconds(TraceFile& file) {
  const auto first = file.thread_buffers().find(0);
  const bool has_one = first != file.thread_buffers().end() && !first->second.empty() &&
                       first->second.front().kind == trace::SegmentKind::checkpoint;
  return has_one ? last_clock(file, first->second) / trace::steps_per_microsecond : 0;
}

std::uint64_t last_microseconds(TraceFile& file) {
  std::uint64_t last = 0;
  for (const auto& [number, parts] : file.thread_buffers()) last = std::max(last, last_clock(file, parts));
  return last / trace::steps_per_microsecond;
}

}  // namespace hf::cli
