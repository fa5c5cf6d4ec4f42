// Tells a signal to the whole job from one to us alone, which look the same when they arrive.
#pragma once

#include <sys/types.h>

namespace hf::cli {

// An idle process beside the program, with every signal blocked. What is pending there has reached the program too.
class Witness {
 public:
  // Every signal must be blocked already.
  Witness() { start(); }
  Witness(const Witness&) = delete;
  Witness& operator=(const Witness&) = delete;
  ~Witness() { stop(); }

  bool has_seen(int signal);

 private:
  void start();
  void stop() const;

  pid_t pid_ = -1;
};

}  // namespace hf::cli
