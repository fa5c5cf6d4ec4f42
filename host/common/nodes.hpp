// On a machine with several NUMA nodes, pages have to land where they would under glibc.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/placement.hpp"
#include "core/space.hpp"
#include "core/span.hpp"
#include "core/statistics.hpp"

namespace hf::nodes {

// Who may have a large block's pages once it is freed. Reused pages stay on the node of their first use, so with
// several nodes they are reused only where glibc's would be: by one thread, for a size that it keeps in its heap.
enum class Owner : std::uint32_t { anybody = 0, nobody = 2 };
Owner owner_for(std::size_t size) noexcept;
void note_freed(std::size_t size) noexcept;

// As a rule asks. Says so the first time that the kernel refuses.
void place(Span pages, Placement placement) noexcept;
void note_refusal(int error, Placement placement) noexcept;

// Before the program's own mbind, which may need another mode or other flags on our pages.
void adapt_binding(Span pages, long& mode, long& flags) noexcept;

// For the statistics. It counts nothing on a machine with one node.
void measure(Space space, Span range) noexcept;
PerSpace<BytesByNode> measured() noexcept;
void restart_in_child() noexcept;

}  // namespace hf::nodes
