#include "cli/trace/replay.hpp"

#include <hugefirst/hook.h>

#include "cli/failure.hpp"

namespace hf::cli {

using trace::Op;

Replay::Replay(TraceFile& file, CallTree& tree, std::function<void(std::uint64_t)> advanced)
    : file_(file), tree_(tree), advanced_(std::move(advanced)) {
  for (const auto& [number, module] : file.modules()) binaries_[number] = tree.number_of(module.binary);
  binaries_[0] = CallTree::generated_code;
  for (const auto& [number, parts] : file.thread_buffers()) thread_buffers_.push_back({number, parts});
  for (ThreadBuffer& thread : thread_buffers_) waiting_.emplace(thread.turn(), &thread);
  take_turn();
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

Replay::Step Replay::define_stack(ThreadBuffer& thread) {
  const std::uint64_t slot = thread.event.numbers[0], shared = thread.event.numbers[1], added = thread.event.numbers[2];
  if (slot >= trace::stack_slots || shared > thread.last_stack.size() || added > trace::max_frames - shared) {
    return Step::damage;
  }
  thread.last_stack.resize(shared);
  StackId stack = shared == 0 ? CallTree::root : thread.last_stack.back();
  while (thread.last_stack.size() < shared + added) {
    const auto binary = binaries_.find(thread.records.number());
    const auto offset = static_cast<std::uint32_t>(thread.records.number());
    stack = tree_.called_by(stack, {binary != binaries_.end() ? binary->second : CallTree::unknown_binary, offset});
    thread.last_stack.push_back(stack);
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
  const auto narrow = [&](std::size_t i) { return static_cast<std::uint32_t>(numbers[i]); };

  switch (event.op) {
    case Op::allocate:
      return event_if(resolve_stack() && event.attributes.space != 0 && event.size() <= max_block_bytes);
    case Op::map:
      return event_if(resolve_stack() && event.size() <= UINT64_MAX - event.addresses[0]);
    case Op::unmap:
      return event_if(numbers[0] <= UINT64_MAX - event.addresses[0]);
    case Op::fail:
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
      event.attributes = {narrow(0), narrow(1), static_cast<std::int32_t>(narrow(2) - 1),
                          narrow(4), narrow(5), numbers[3]};
      return names_space() ? Step::none : Step::damage;
    case Op::thread:
      event.thread = numbers[0];
      ++threads_;
      return Step::none;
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

}  // namespace hf::cli
