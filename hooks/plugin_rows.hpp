// The rows that plugins add to the summary. Nothing here takes a lock, since hooks call it and so does _exit.
#pragma once

#include <span>

#include "core/statistics.hpp"

namespace hf::plugin_rows {

// Adds a row, or changes the one with this label. False if there are too many.
bool set(const PluginRow& row) noexcept;

// One thread at a time.
std::span<const PluginRow> read() noexcept;

// Or a sum over the processes would count the parent's figure twice.
void restart_in_child() noexcept;

}  // namespace hf::plugin_rows
