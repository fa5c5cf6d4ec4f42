// The C interface to traces.
#include <hugefirst/hugefirst.h>

#include <climits>
#include <cstring>

#include "shim/late_trace.hpp"
#include "shim/start.hpp"
#include "trace/recorder.hpp"

using namespace hf;

int hugefirst_trace_begin(const char* folder) {
  const bool is_sound = folder != nullptr && folder[0] == '/' && std::strlen(folder) <= PATH_MAX / 2;
  return is_sound && ensure_started() ? late_trace::begin_for_program(folder) : HUGEFIRST_ERROR_INVALID_ARGUMENT;
}

int hugefirst_trace_end() {
  return ensure_started() ? late_trace::end_for_program() : HUGEFIRST_ERROR_INVALID_ARGUMENT;
}

int hugefirst_trace_path(char* path, size_t path_size) {
  if (path == nullptr || path_size == 0) return HUGEFIRST_ERROR_INVALID_ARGUMENT;
  Writer out({path, path_size});
  trace::write_path(out);
  path[out.view().size()] = '\0';
  return out.overflowed() ? HUGEFIRST_ERROR_INVALID_ARGUMENT : HUGEFIRST_OK;
}
