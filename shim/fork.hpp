// Handlers run in reverse order before a fork. So the inner ones are installed before jemalloc's, the outer ones after.
#pragma once

namespace hf::fork {

void install_inner_handlers() noexcept;
void install_outer_handlers() noexcept;

}  // namespace hf::fork
