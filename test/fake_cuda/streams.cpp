// Streams, whose work runs later on threads of their own, and captures. A captured graph is empty and cannot be
// launched.
#include <algorithm>
#include <utility>

#include "state.hpp"

namespace fake {
namespace {

thread_local CUstreamCaptureMode thread_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

template <class Visit>
void for_each_stream(CUcontext context, Visit visit) {
  visit(context->legacy_stream);
  for (const auto& [handle, stream] : context->streams) visit(stream);
  for (const auto& [thread, stream] : context->thread_streams) visit(stream);
}

bool is_capturing(const Stream& stream) { return stream->capture != CU_STREAM_CAPTURE_STATUS_NONE; }

CUresult invalidate(const Stream& stream) {
  stream->capture = CU_STREAM_CAPTURE_STATUS_INVALIDATED;
  return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
}

void wait_until(const std::vector<std::pair<Stream, std::size_t>>& marks) {
  for (const auto& mark : marks)
    state().progress.wait(state().mutex, [&] { return mark.first->finished >= mark.second; });
}

void work_through(const Stream& stream) {
  std::unique_lock lock(state().mutex);
  while (!stream->queue.empty()) {
    Work work = std::move(stream->queue.front());
    stream->queue.pop_front();
    wait_until(work.after);
    lock.unlock();
    work.run();
    work = {};
    lock.lock();
    ++stream->finished;
    state().progress.notify_all();
  }
  stream->has_worker = false;
}

CUresult synchronize(CUcontext context) {
  CUresult result = CUDA_SUCCESS;
  for_each_stream(context, [&](const Stream& stream) { result = is_capturing(stream) ? invalidate(stream) : result; });
  if (result == CUDA_SUCCESS) wait_for(context);
  return result;
}

CUresult synchronize(CUstream handle, NullStream meaning) {
  Stream stream;
  FAKE_TRY(find_stream(handle, meaning, stream));
  if (is_capturing(stream)) return invalidate(stream);
  wait_for(stream);
  return CUDA_SUCCESS;
}

CUresult begin_capture(CUstream handle, NullStream meaning, CUstreamCaptureMode mode) {
  Stream stream;
  FAKE_TRY(find_stream(handle, meaning, stream));
  if (stream == stream->context->legacy_stream) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  if (is_capturing(stream)) return CUDA_ERROR_ILLEGAL_STATE;
  stream->capture = CU_STREAM_CAPTURE_STATUS_ACTIVE;
  stream->capture_mode = mode;
  stream->capturing_thread = std::this_thread::get_id();
  return CUDA_SUCCESS;
}

CUresult end_capture(CUstream handle, NullStream meaning, CUgraph* graph) {
  Stream stream;
  FAKE_TRY(find_stream(handle, meaning, stream));
  if (!is_capturing(stream)) return CUDA_ERROR_ILLEGAL_STATE;
  const bool is_valid = stream->capture == CU_STREAM_CAPTURE_STATUS_ACTIVE;
  stream->capture = CU_STREAM_CAPTURE_STATUS_NONE;
  *graph = is_valid ? reinterpret_cast<CUgraph>(stream.get()) : nullptr;
  return is_valid ? CUDA_SUCCESS : CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
}

}  // namespace

CUresult find_stream(CUstream handle, NullStream meaning, Stream& stream) {
  if (handle == nullptr) handle = meaning == NullStream::legacy ? CU_STREAM_LEGACY : CU_STREAM_PER_THREAD;
  if (handle != CU_STREAM_LEGACY && handle != CU_STREAM_PER_THREAD) {
    for (CUcontext context : live_contexts())
      stream = context->streams.contains(handle) ? context->streams[handle] : stream;
    return stream ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
  }
  CUcontext context = nullptr;
  FAKE_TRY(current_context(context));
  Stream& place =
      handle == CU_STREAM_LEGACY ? context->legacy_stream : context->thread_streams[std::this_thread::get_id()];
  if (!place) (place = std::make_shared<CUstream_st>())->context = context;
  stream = place;
  return CUDA_SUCCESS;
}

void submit(const Stream& stream, std::function<void()> run) {
  if (is_capturing(stream)) return;
  Work work{{}, std::move(run)};
  const Stream& legacy = stream->context->legacy_stream;
  for_each_stream(stream->context, [&](const Stream& other) {
    const bool is_ordered = stream == legacy ? other->is_blocking : stream->is_blocking && other == legacy;
    if (is_ordered) work.after.emplace_back(other, other->submitted);
  });
  stream->queue.push_back(std::move(work));
  ++stream->submitted;
  if (!std::exchange(stream->has_worker, true)) std::thread(work_through, stream).detach();
}

void wait_for(const Stream& stream) { wait_until({{stream, stream->submitted}}); }

void wait_for(CUcontext context) {
  static Function& waits = function_named("waits");
  ++waits.calls;
  std::vector<std::pair<Stream, std::size_t>> marks;
  for_each_stream(context, [&](const Stream& stream) {
    if (stream->finished != stream->submitted) marks.emplace_back(stream, stream->submitted);
  });
  wait_until(marks);
}

void wait_for_users_of(CUcontext context) {
  for (CUcontext user : live_contexts()) {
    if (user == context || user->peers.contains(context)) wait_for(user);
  }
}

CUresult check_not_capturing() {
  CUresult result = CUDA_SUCCESS;
  if (thread_mode == CU_STREAM_CAPTURE_MODE_RELAXED) return result;
  for (CUcontext context : live_contexts()) {
    for_each_stream(context, [&](const Stream& stream) {
      const bool forbids =
          stream->capturing_thread == std::this_thread::get_id()
              ? stream->capture_mode != CU_STREAM_CAPTURE_MODE_RELAXED
              : stream->capture_mode == CU_STREAM_CAPTURE_MODE_GLOBAL && thread_mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
      if (is_capturing(stream) && forbids) result = invalidate(stream);
    });
  }
  return result;
}

}  // namespace fake

using namespace fake;

CUresult cuStreamCreate(CUstream* out, unsigned int flags) {
  FAKE_ENTER();
  const auto stream = std::make_shared<CUstream_st>();
  FAKE_TRY(current_context(stream->context));
  stream->is_blocking = (flags & CU_STREAM_NON_BLOCKING) == 0;
  stream->context->streams[*out = stream.get()] = stream;
  return CUDA_SUCCESS;
}

CUresult cuStreamDestroy_v2(CUstream handle) {
  FAKE_ENTER();
  Stream stream;
  FAKE_TRY(find_stream(handle, NullStream::legacy, stream));
  wait_for(stream);
  return stream->context->streams.erase(handle) != 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

CUresult cuStreamGetCtx(CUstream handle, CUcontext* context) {
  FAKE_ENTER();
  Stream stream;
  FAKE_TRY(find_stream(handle, NullStream::legacy, stream));
  *context = stream->context;
  return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream handle, CUstreamCaptureStatus* status) {
  FAKE_ENTER();
  Stream stream;
  FAKE_TRY(find_stream(handle, NullStream::legacy, stream));
  *status = stream->capture;
  return CUDA_SUCCESS;
}

CUresult cuLaunchHostFunc(CUstream handle, CUhostFn function, void* argument) {
  FAKE_ENTER();
  Stream stream;
  FAKE_TRY(find_stream(handle, NullStream::legacy, stream));
  submit(stream, [=] { function(argument); });
  return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream handle) {
  FAKE_ENTER();
  return synchronize(handle, NullStream::legacy);
}

CUresult cuStreamSynchronize_ptsz(CUstream handle) {
  FAKE_ENTER();
  return synchronize(handle, NullStream::per_thread);
}

CUresult cuCtxSynchronize() {
  FAKE_ENTER();
  CUcontext context = nullptr;
  FAKE_TRY(current_context(context));
  return synchronize(context);
}

extern "C" CUresult cuCtxSynchronize_v2(CUcontext context) {
  FAKE_ENTER();
  if (context == nullptr) FAKE_TRY(current_context(context));
  return synchronize(context);
}

CUresult cuEventCreate(CUevent* out, unsigned int /*flags*/) {
  FAKE_ENTER();
  *out = new CUevent_st;
  return CUDA_SUCCESS;
}

CUresult cuEventDestroy_v2(CUevent event) {
  FAKE_ENTER();
  delete event;
  return CUDA_SUCCESS;
}

extern "C" CUresult cuCtxRecordEvent(CUcontext context, CUevent event) {
  FAKE_ENTER();
  CUresult result = context->is_alive ? CUDA_SUCCESS : CUDA_ERROR_CONTEXT_IS_DESTROYED;
  event->marks.clear();
  for_each_stream(context, [&](const Stream& stream) {
    result = is_capturing(stream) ? invalidate(stream) : result;
    event->marks.emplace_back(stream, stream->submitted);
  });
  return result;
}

CUresult cuEventQuery(CUevent event) {
  FAKE_ENTER();
  const auto is_reached = [](const auto& mark) { return mark.first->finished >= mark.second; };
  return std::ranges::all_of(event->marks, is_reached) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

CUresult cuStreamBeginCapture_v2(CUstream handle, CUstreamCaptureMode mode) {
  FAKE_ENTER();
  return begin_capture(handle, NullStream::legacy, mode);
}

CUresult cuStreamBeginCapture_v2_ptsz(CUstream handle, CUstreamCaptureMode mode) {
  FAKE_ENTER();
  return begin_capture(handle, NullStream::per_thread, mode);
}

CUresult cuStreamBeginCapture(CUstream handle) {
  return cuStreamBeginCapture_v2(handle, CU_STREAM_CAPTURE_MODE_GLOBAL);
}

CUresult cuStreamBeginCapture_ptsz(CUstream handle) {
  return cuStreamBeginCapture_v2_ptsz(handle, CU_STREAM_CAPTURE_MODE_GLOBAL);
}

CUresult cuStreamEndCapture(CUstream handle, CUgraph* graph) {
  FAKE_ENTER();
  return end_capture(handle, NullStream::legacy, graph);
}

CUresult cuStreamEndCapture_ptsz(CUstream handle, CUgraph* graph) {
  FAKE_ENTER();
  return end_capture(handle, NullStream::per_thread, graph);
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  FAKE_ENTER();
  std::swap(*mode, thread_mode);
  return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph) {
  FAKE_ENTER();
  return graph != nullptr ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}
