#include "trace/session.hpp"

#include "os/descriptors.hpp"
#include "trace/checkpoint.hpp"
#include "trace/event.hpp"
#include "trace/file.hpp"
#include "trace/memory_calls.hpp"
#include "trace/modules.hpp"
#include "trace/recorder.hpp"
#include "trace/sampler.hpp"

namespace hf::trace::session {
namespace {

constinit bool has_leftovers = false;

// A garbage collector may have stopped a thread in the middle of an event.
bool waits_for_events() noexcept {
  const timespec moment{0, 100'000};
  for (int i = 0; i < 500 && threads_in_events > 0; ++i) os::call(SYS_nanosleep, &moment, nullptr);
  return threads_in_events <= 0;
}

void close(trace::Ending ending) noexcept {
  ThreadBuffer::publish_all();
  file::close(ending);
}

void forget() noexcept {
  if (file::is_this_process()) close(trace::Ending::detached);
  ThreadBuffer::forget_all();
  file::forget();
  modules::forget();
  memory_calls::forget();
  has_leftovers = false;
}

}  // namespace

int begin(const Settings& wanted) noexcept {
  if (has_leftovers && !waits_for_events()) return EBUSY;
  if (has_leftovers) forget();
  settings = wanted;
  may_end = wanted.is_late;
  if (!file::start() || !modules::start() || !watch::start() || !memory_calls::start() || !checkpoint::start())
    return ENOMEM;
  if (const int error = ThreadBuffer::start()) return error;
  sampler::start();
  is_on = true;
  if (wanted.is_late) alone([] { put_event(Time::exact, [](ThreadBuffer&) {}); });
  return 0;
}

void end(Ending ending) noexcept {
  memory_calls::write_queued();
  if (ending == Ending::measured && file::is_this_process()) alone(watch::look_at_end);
  is_on = false;
  has_leftovers = true;
  if (waits_for_events()) forget();
}

void end_at_exit() noexcept {
  if (!is_on || !file::is_this_process()) return;
  const os::ProgramsDescriptors at_exit;
  memory_calls::write_queued();
  note_live_blocks();
  alone([] {
    const ThreadBuffer::Turn turn;
    watch::look_at_exit();
    close(trace::Ending::exited);
  });
}

void restart_in_child() noexcept {
  sampler::restart_in_child();
  threads_in_events = is_recording && may_end ? 1 : 0;
}

}  // namespace hf::trace::session
