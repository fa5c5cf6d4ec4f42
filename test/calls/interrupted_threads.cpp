#include "test/calls/interrupted_threads.hpp"

#include <utility>

namespace test {
namespace {

void wait_for(sem_t& semaphore) {
  while (sem_wait(&semaphore) != 0) continue;
}

void make_a_call(Dice& dice, bool may_look_up) {
  for (;;) {
    const Call& call = dice.among(every_call());
    if (call.needs != Needs::nothing && (call.needs != Needs::loader || !may_look_up)) continue;
    const Door& door = dice.among(doors);
    if (call.make(door)) return;
    begin_step(call.name, door.name);
    fail_step("gives a wrong answer among interrupted threads");
  }
}

}  // namespace

void make_a_free_call(Dice& dice) { make_a_call(dice, false); }

InterruptedThreads::InterruptedThreads(unsigned long seed, Work work, Reaction reaction)
    : work_(work), reaction_(reaction) {
  struct sigaction action {};
  action.sa_sigaction = [](int, siginfo_t* info, void*) { static_cast<Worker*>(info->si_ptr)->on_interrupt(); };
  action.sa_flags = SA_SIGINFO | SA_RESTART;
  sigaction(SIGUSR1, &action, nullptr);
  sem_init(&stopped_, 0, 0);
  begin_step("starting the threads");
  for (unsigned long number = 0; number < 3; ++number) {
    Worker& worker = workers_.emplace_back(*this, seed * 3 + number);
    sem_init(&worker.resumed, 0, 0);
    worker.thread = std::thread(&Worker::run, &worker);
    wait_for(stopped_);
  }
}

InterruptedThreads::~InterruptedThreads() {
  begin_step("ending the threads");
  is_ending_ = true;
  for (Worker& worker : workers_) sem_post(&worker.resumed);
  for (Worker& worker : workers_) worker.thread.join();
}

void InterruptedThreads::run_until_stopped() {
  begin_step("a thread that was interrupted");
  for (Worker& worker : workers_) sem_post(&worker.resumed);
  for (std::size_t i = 0; i < workers_.size(); ++i) wait_for(stopped_);
}

void InterruptedThreads::Worker::run() {
  // A timer of its own finds the thread while it runs. Another thread's signal would mostly find it preempted.
  sigevent event{};
  event.sigev_notify = SIGEV_THREAD_ID;
  event.sigev_signo = SIGUSR1;
  event.sigev_value.sival_ptr = this;
  event._sigev_un._tid = static_cast<pid_t>(raw_call(SYS_gettid));
  CHECK_EQ(raw_call(SYS_timer_create, CLOCK_MONOTONIC, &event, &timer), 0);
  // glibc gives a thread its arena at its first malloc, under a lock that the others need.
  free(opaque(malloc(1)));
  sem_post(&group.stopped_);
  wait_for(resumed);

  sigsetjmp(restart, 1);
  if (!group.is_ending_) start_timer();
  while (!group.is_ending_) {
    if (group.work_.allocates && !work_dice.one_in(6)) {
      allocate_or_free();
    } else {
      make_a_call(work_dice, group.work_.looks_up);
    }
  }
  for (char* const block : blocks) free(block);
  raw_call(SYS_timer_delete, timer);
  if (group.work_.finally != nullptr && this == &group.workers_.front()) group.work_.finally();
}

void InterruptedThreads::Worker::allocate_or_free() {
  const std::size_t slot = work_dice.below(blocks.size());
  char*& block = blocks[slot];
  const char mark = static_cast<char>(slot + 1);
  if (block != nullptr && *block != mark) fail_step("a block has lost its data");
  // Now and then all go at once, which leaves memory idle.
  if (work_dice.one_in(50)) {
    for (char*& each : blocks) free(std::exchange(each, nullptr));
  }
  const std::size_t size = work_dice.one_in(2) ? work_dice.size(8, 8 * KiB) : work_dice.size(8 * KiB, 8 * MiB);
  if (work_dice.one_in(4)) {
    block = static_cast<char*>(realloc(block, size));
  } else {
    free(block);
    block = static_cast<char*>(work_dice.one_in(8) ? aligned_alloc(page_size, size) : malloc(size));
  }
  // Writing more would leave few interrupts for the calls.
  touch(block, std::min(size, work_dice.one_in(8) ? 128 * KiB : 1), mark);
}

void InterruptedThreads::Worker::start_timer() {
  const itimerspec once{{}, {0, static_cast<long>(handler_dice.size(8'000, 512'000))}};
  raw_call(SYS_timer_settime, timer, 0, &once, nullptr);
}

void InterruptedThreads::Worker::on_interrupt() {
  const int error = errno;
  const bool jumps = group.reaction_(handler_dice);
  sem_post(&group.stopped_);
  wait_for(resumed);
  if (jumps) siglongjmp(restart, 1);
  if (!group.is_ending_) start_timer();
  errno = error;
}

}  // namespace test
