// The machine's NUMA nodes, and putting pages on them. An error is an errno value, and 0 for none.
#pragma once

#include <bitset>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "core/placement.hpp"
#include "core/span.hpp"

namespace hf::numa {

// Of nodes or CPUs, laid out as the kernel takes them.
using Set = std::bitset<max_nodes>;

// From the kernel's form, such as "0-3,8".
Set parse_list(std::string_view list) noexcept;

// Those with memory.
bool has_several_nodes() noexcept;

// At start-up, before a runtime binds the first thread.
void note_starting_cpus() noexcept;

// Whether the process's pages may belong on several nodes: it began with CPUs of several, or has placed memory itself.
bool is_spread() noexcept;
void note_own_placement() noexcept;

unsigned current_node() noexcept;

// Whether no policy or cpuset restricts where this thread's pages go.
bool is_unrestricted() noexcept;

// For the pages that are there and those to come. A node that is full gives way to the others.
int place(Span pages, Placement placement) noexcept;

// The same for whatever the thread, and any that it starts, faults in while this exists.
class ThreadPlacement {
 public:
  explicit ThreadPlacement(Placement placement) noexcept;
  ThreadPlacement(const ThreadPlacement&) = delete;
  ThreadPlacement& operator=(const ThreadPlacement&) = delete;
  ~ThreadPlacement();

  int error() const noexcept { return error_; }

 private:
  std::optional<int> old_mode_;
  Set old_nodes_;
  int error_ = 0;
};

std::optional<std::uint16_t> node_of_pci_device(int domain, int bus, int device) noexcept;

// Adds the resident bytes on each node, judged by a sample of the pages.
void measure(Span range, std::span<std::uint64_t> bytes_by_node) noexcept;

}  // namespace hf::numa
