// The sizes of jemalloc's thread caches. Nothing can flush an idle thread's, so only a few busy threads get full ones.
#pragma once

namespace hf::caches {

// After a call that the thread's cache could not serve.
void note_miss() noexcept;

void restart_in_child() noexcept;

}  // namespace hf::caches
