// Threads that make random calls, and that a timer interrupts at random instructions.
#pragma once

#include <semaphore.h>

#include <atomic>
#include <csetjmp>
#include <list>
#include <thread>

#include "test/calls/every_call.hpp"
#include "test/calls/seeded.hpp"

namespace test {

// What the threads do, beside the calls that need nothing.
struct Work {
  bool allocates = false;
  bool looks_up = false;
  void (*finally)() = nullptr;  // The first thread runs it after the last interrupt.
};

// A call that needs nothing, through either door.
void make_a_free_call(Dice& dice);

class InterruptedThreads {
 public:
  // The reaction runs in the signal handler, after which the thread waits there until the next round. If it returns
  // true, the thread then leaves the call that it was in by siglongjmp.
  using Reaction = bool (*)(Dice&);

  InterruptedThreads(unsigned long seed, Work work, Reaction reaction);
  InterruptedThreads(const InterruptedThreads&) = delete;
  InterruptedThreads& operator=(const InterruptedThreads&) = delete;
  ~InterruptedThreads();

  // Lets them run, and returns when each has been interrupted.
  void run_until_stopped();

 private:
  struct Worker {
    Worker(InterruptedThreads& owner, unsigned long seed) : group(owner), work_dice(seed), handler_dice(~seed) {}

    void run();
    void allocate_or_free();
    void start_timer();
    void on_interrupt();

    InterruptedThreads& group;
    Dice work_dice, handler_dice;
    std::array<char*, 24> blocks{};
    int timer = 0;
    sem_t resumed{};
    sigjmp_buf restart{};
    std::thread thread;
  };

  Work work_;
  Reaction reaction_;
  sem_t stopped_{};
  std::atomic<bool> is_ending_ = false;
  std::list<Worker> workers_;
};

}  // namespace test
