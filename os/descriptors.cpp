#include "os/descriptors.hpp"

#include <linux/futex.h>
#include <sys/prctl.h>

#include <utility>

#include "os/check.hpp"
#include "os/own_threads.hpp"
#include "os/signals.hpp"

namespace hf::os {
namespace {

using namespace std::chrono_literals;

// A thread stays for more work only after so many requests: without statistics or a trace there are fewer in all.
constexpr std::uint64_t requests_before_staying = 32;
constexpr auto longest_stay = 2s;

// How work passes to one thread and back.
struct alignas(64) Handover {
  enum class State : std::uint32_t { closed, open, claimed, waiting, done };
  std::atomic<State> state;
  void (*run)(void*) noexcept;
  void* work;
};
using State = Handover::State;

constinit std::array<Handover, own_threads::max_file_threads> handovers{};
constinit std::atomic<std::uint64_t> requests = 0;

bool moves(Handover& handover, State from, State to) noexcept {
  return handover.state.compare_exchange_strong(from, to);
}

void serve(OwnThread& thread) noexcept {
  Handover& handover = handovers[static_cast<std::size_t>(&thread - own_threads::for_files().data())];
  call(SYS_prctl, PR_SET_NAME, "hugefirst-files");
  auto last_work = monotonic_time(), last_check = last_work;
  for (bool has_to_end = false;;) {
    const std::uint32_t wakes_seen = thread.wakes();
    if (handover.state == State::waiting) {
      thread.is_held_up = true;
      handover.run(handover.work);
      thread.is_held_up = false;
      handover.state = State::done;
      call(SYS_futex, &handover.state, FUTEX_WAKE_PRIVATE, 1);
      last_work = monotonic_time();
    }
    if (const auto now = monotonic_time(); now - last_check >= OwnThread::longest_nap) {
      has_to_end = has_to_end || now - last_work > longest_stay || thread.is_in_the_way();
      last_check = now;
    }
    if ((has_to_end || thread.is_asked_to_end()) && moves(handover, State::open, State::closed)) return;
    thread.nap(wakes_seen, OwnThread::longest_nap);
  }
}

bool hand_over(Handover& handover, OwnThread& thread, void (*run)(void*) noexcept, void* work) noexcept {
  const bool is_running = moves(handover, State::open, State::claimed);
  if (!is_running && !moves(handover, State::closed, State::claimed)) return false;
  if (!is_running && !thread.start(serve)) return handover.state = State::closed, false;
  handover.run = run;
  handover.work = work;
  handover.state = State::waiting;
  thread.wake();
  while (handover.state != State::done) call(SYS_futex, &handover.state, FUTEX_WAIT_PRIVATE, State::waiting, nullptr);
  handover.state = State::open;
  if (++requests <= requests_before_staying) thread.stop();
  return true;
}

}  // namespace

void run_with_own_descriptors(void (*run)(void*) noexcept, void* work) noexcept {
  if (may_open_files()) return run(work);
  // A handler might close and open too.
  const BlockedSignals blocked;
  const bool may_hand_over = !libc::is_single_threaded() && !is_sanitized && own_threads::may_have_threads();
  for (std::size_t i = 0; may_hand_over && i < handovers.size(); ++i) {
    if (hand_over(handovers[i], own_threads::for_files()[i], run, work)) return;
  }
  const ProgramsDescriptors nothing_else_to_be_had;
  run(work);
}

void forget_file_threads() noexcept {
  for (Handover& handover : handovers) handover.state = State::closed;
}

ProgramsDescriptors::ProgramsDescriptors() noexcept : was_allowed_(std::exchange(has_own_descriptors, true)) {}
ProgramsDescriptors::~ProgramsDescriptors() { has_own_descriptors = was_allowed_; }

}  // namespace hf::os
