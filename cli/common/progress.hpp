// A progress bar on standard error, if that is a terminal and the work takes long enough to notice.
#pragma once

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <string>
#include <utility>

namespace hf::cli {

class Progress {
 public:
  Progress(std::string label, std::uint64_t total)
      : label_(std::move(label)), total_(std::max<std::uint64_t>(total, 1)) {}
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;

  ~Progress() { clear(); }

  void clear() {
    if (std::exchange(is_drawn_, false)) std::fputs("\r\033[K", stderr);
  }

  void set_label(std::string label) { label_ = std::move(label); }

  void advance(std::uint64_t amount) { reach(done_ + amount); }

  void reach(std::uint64_t done) {
    done_ = std::clamp(done, done_, total_);
    if (!is_on_terminal_ || Clock::now() - drawn_at_ < std::chrono::milliseconds(100)) return;
    drawn_at_ = Clock::now();
    is_drawn_ = true;
    fmt::print(stderr, "\r{} [{:<40}] {:3}%", label_, std::string(40 * done_ / total_, '#'), 100 * done_ / total_);
  }

 private:
  using Clock = std::chrono::steady_clock;

  std::string label_;
  std::uint64_t total_, done_ = 0;
  bool is_on_terminal_ = isatty(STDERR_FILENO) != 0, is_drawn_ = false;
  Clock::time_point drawn_at_ = Clock::now();
};

}  // namespace hf::cli
