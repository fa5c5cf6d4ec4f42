#pragma once

namespace hf::fork {

void install_handlers() noexcept;

}  // namespace hf::fork
