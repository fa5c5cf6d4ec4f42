// How `hugefirst trace --pid` asks a running process for a trace.
//
// The command finds this struct in the library's data by its mark, and writes to it through /proc/PID/mem. The kernel
// opens that file only to someone who could debug the process. Nothing in the process polls: the command also zeroes
// the limits of malloc's fast path, so the next malloc comes the slow way and finds the request.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>

namespace hf {

struct alignas(16) RemoteControl {
  static constexpr std::array<char, 16> known_mark = {"hugefirst:trace"};
  static constexpr std::uint64_t known_version = 1;

  // Without a new heartbeat for this long, the process ends the trace by itself.
  static constexpr std::uint64_t lease_microseconds = 10'000'000;

  // An answer is one of these, or an errno value.
  enum Answer : std::uint64_t { fine = 0, turned_off = 0x10000, privileged, confined, traced_already };

  std::array<char, 16> mark = known_mark;
  std::uint64_t version = known_version;
  std::array<void*, 5> fast_path_words{};

  // The command writes these. A request is a random number, and 0 ends the trace.
  std::atomic<std::uint64_t> has_news = 0, request = 0, heartbeat = 0;
  std::array<char, 2048> folder{};
  std::array<char, 64> run{};

  // The process writes these.
  std::atomic<std::uint64_t> obstacle = turned_off;  // What it knows of before it is asked.
  std::atomic<std::uint64_t> answered = 0, answer = fine;
  std::atomic<std::uint64_t> recording = 0;     // The request for which it records now.
  std::atomic<std::uint64_t> malloc_bytes = 0;  // In live blocks, when that began.
};

}  // namespace hf
