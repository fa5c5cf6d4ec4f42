// For scenarios that need two NUMA nodes, as the guests of scripts/guests have.
#pragma once

#include <sched.h>
#include <sys/syscall.h>

#include <algorithm>
#include <string>
#include <thread>
#include <vector>

#include "test/harness/scenario.hpp"

namespace test {

inline void need_two_nodes() {
  if (!read_file("/sys/devices/system/node/has_memory").starts_with("0-") ||
      !read_file("/sys/devices/system/node/has_cpu").starts_with("0-"))
    skip("it needs two NUMA nodes (scripts/guests)");
}

inline void move_to_node(int node) {
  cpu_set_t cpus{};
  CPU_SET(std::stoul(read_file("/sys/devices/system/node/node" + std::to_string(node) + "/cpulist")), &cpus);
  CHECK_EQ(sched_setaffinity(0, sizeof cpus, &cpus), 0);
}

inline std::jthread on_node(int node, std::function<void()> work) {
  return std::jthread([node, work = std::move(work)] {
    move_to_node(node);
    work();
  });
}

// Of its pages, by the kernel's account.
inline std::size_t percent_on_node(int node, const void* start, std::size_t size) {
  std::vector<const void*> pages;
  for (std::size_t at = 0; at < size; at += page_size) pages.push_back(static_cast<const char*>(start) + at);
  std::vector<int> nodes(pages.size());
  CHECK_EQ(syscall(SYS_move_pages, 0, pages.size(), pages.data(), nullptr, nodes.data(), 0), 0);
  return static_cast<std::size_t>(std::count(nodes.begin(), nodes.end(), node)) * 100 / nodes.size();
}

}  // namespace test
