// The one function through which the Python agent speaks (agent/vramscope_agent/probe.py), and the pauses in which
// the interpreter calls the agent: between two instructions of the main thread, as it would call a signal handler.
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/probe.h"
#include "hooks/cuda/cuda.h"
#include "hooks/torch.h"

enum request {
  EMIT,
  EMIT_HERE,
  NOTE,
  DEFINE,
  ON_PAUSE,
  TICK_AFTER,
  TORCH_LAYOUT,
  END,
  FAULT_CODE,
  STARTED,
  GREW,
  OUT_OF_MEMORY,
  SUSPEND,
  HAS_FAULTED,
  READ_MEMORY,
};

static struct {
  int (*add_pending_call)(int (*)(void*), void*);
  void* (*call)(void*, ...);
  void (*release)(void*);
  int (*error_is)(void*);
  void (*clear_error)(void);
  void** recursion_error;
  void* callback;
} python;
static bool requested, grew, wants_names;
static uint64_t next_tick = UINT64_MAX;
VS_HOT_DATA struct vs_blocks vs_blocks = {.pause_at = 16};
VS_THREAD_LOCAL uint32_t vs_ticks;

// Only a process that is Python gets the agent's folder on its PYTHONPATH, and the agent puts the variable back as it
// was. So a wrapper script sees no change, and can't drop the agent by setting a path of its own.
__attribute__((constructor)) static void invite_agent(void) {
  const char *agent = getenv("VRAMSCOPE_AGENT"), *own = getenv("PYTHONPATH");
  char* path;
  if (!agent || !vs_on() || !vs_lookup(RTLD_DEFAULT, "Py_GetVersion")) return;
  if (own && !strncmp(own, agent, strlen(agent))) return;  // left by a Python that loads no sitecustomize
  if (asprintf(&path, "%s%s%s", agent, own && *own ? ":" : "", own ? own : "") < 0) return;
  own ? setenv("VRAMSCOPE_PYTHONPATH", own, 1) : unsetenv("VRAMSCOPE_PYTHONPATH");
  setenv("PYTHONPATH", path, 1);
  free(path);
}

static int pause_now(void* unused) {
  (void)unused;
  bool compiled = false;
  void* callback = VS_LOAD(python.callback);
  void* module = callback && vs_on() ? vs_python_outermost_module(&compiled) : NULL;
  if (!compiled && !__atomic_exchange_n(&wants_names, false, __ATOMIC_ACQ_REL)) module = NULL;
  bool called = callback && vs_on() && !compiled;  // inside torch.compile, the agent's own frames would be compiled
  void* result = called ? python.call(callback, module, NULL) : NULL;
  if (result) python.release(result);
  if (compiled && VS_LOAD(next_tick) != UINT64_MAX) VS_STORE(next_tick, vs_now() + 100000000);
  VS_STORE(requested, false);
  if (!called || result) return 0;
  // What a signal handler raised is the program's. A stack that had room for the program and not for us is not.
  if (!python.error_is(*python.recursion_error)) return -1;
  python.clear_error();
  return 0;
}

void vs_agent_request_pause(void) {
  if (!VS_LOAD(python.callback) || __atomic_exchange_n(&requested, true, __ATOMIC_ACQ_REL)) return;
  if (python.add_pending_call(pause_now, NULL)) VS_STORE(requested, false);
}

void vs_agent_request_names(void) {
  VS_STORE(wants_names, true);
  vs_agent_request_pause();
}

void vs_agent_check_clock(void) {
  uint64_t now = vs_now();
  if (now >= VS_LOAD(next_tick)) vs_agent_request_pause();
  vs_read_memory_if_due(now);
}

void vs_agent_blocks_piled_up(int64_t count) {
  VS_POKE(vs_blocks.pause_at, count + count / 16 + 16);
  VS_STORE(grew, true);
  vs_agent_request_pause();
}

void vs_agent_after_fork(void) { requested = false; }

static void set_callback(void* callback) {
  python.add_pending_call = vs_lookup(RTLD_DEFAULT, "Py_AddPendingCall");
  python.call = vs_lookup(RTLD_DEFAULT, "PyObject_CallFunctionObjArgs");
  python.release = vs_lookup(RTLD_DEFAULT, "Py_DecRef");
  python.error_is = vs_lookup(RTLD_DEFAULT, "PyErr_ExceptionMatches");
  python.clear_error = vs_lookup(RTLD_DEFAULT, "PyErr_Clear");
  python.recursion_error = vs_lookup(RTLD_DEFAULT, "PyExc_RecursionError");
  bool errors = python.error_is && python.clear_error && python.recursion_error;
  if (python.add_pending_call && python.call && python.release && errors) VS_STORE(python.callback, callback);
}

// For EMIT, `a` packs the tag, device, detail and stack as an event's first 8 bytes do.
VS_EXPORT uint64_t vramscope_agent(int request, uint64_t a, uint64_t b, uint64_t c, const char* topic,
                                   const char* json) {
  if (request == SUSPEND) vs_suspend(a);
  if (!vs_on()) return 0;
  switch (request) {
    case EMIT: vs_emit((uint8_t)a, (uint8_t)(a >> 8), (uint16_t)(a >> 16), (uint32_t)(a >> 32), b, c); break;
    case EMIT_HERE:
      vs_emit((uint8_t)a, (uint8_t)(a >> 8), (uint16_t)(a >> 16), vs_python_stack_plain(0), b, c);
      vs_agent_count_blocks((uint8_t)a == VS_POOL_ALLOC ? 1 : -1);
      break;
    case NOTE: vs_note(topic, 0, 0, "%r", json); break;
    case DEFINE: vs_define("%r", json); break;
    case ON_PAUSE: set_callback((void*)(uintptr_t)a); break;
    case TICK_AFTER: VS_STORE(next_tick, vs_now() + a); break;
    case TORCH_LAYOUT: vs_torch_set_layout(a, b, c); break;
    case END: VS_STORE(python.callback, NULL), vs_cuda_end(); break;
    case FAULT_CODE: return vs_cuda_check_for_fault();
    case HAS_FAULTED: return vs_faulted();
    case READ_MEMORY: vs_read_memory(); break;
    case STARTED: return vs_started();
    case GREW: return __atomic_exchange_n(&grew, false, __ATOMIC_ACQ_REL);
    case OUT_OF_MEMORY: vs_note_out_of_memory(topic, (int)a, b, vs_python_stack_plain(0)); break;
  }
  return 0;
}
