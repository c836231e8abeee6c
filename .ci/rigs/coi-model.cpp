// A strict model of COI, written from Intel's headers, for what Intel's emulator forgives or lacks.
//
// Memory is not shared: a buffer moves only as its access flag says, starts as garbage, and is
// read-only in a sink that may only read it. Arguments that the headers refuse are refused. Sinks
// have arguments, variables and an exit status. With -DSINK this is the device library.
//
//   COI_MODEL_KNC         the card is a Knights Corner
//   COI_MODEL_SLOW_START  a process takes this many milliseconds to create
//   COI_MODEL_BAD_BUFFER  a buffer of this many bytes fails to move to the sink
#include <sink/COIPipeline_sink.h>
#include <sink/COIProcess_sink.h>
#include <source/COIBuffer_source.h>
#include <source/COIEngine_source.h>
#include <source/COIEvent_source.h>
#include <source/COIPipeline_source.h>
#include <source/COIProcess_source.h>

#include <dlfcn.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <condition_variable>
#include <cstring>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

using Bytes = std::vector<char>;

constexpr int CONTROL = 3;
constexpr char GARBAGE = 0x5a;

struct Run {
  uint32_t buffers;
  uint16_t misc, area;
};

struct Use {
  uint64_t len;
  COI_ACCESS_FLAGS access;
};

static bool put(int to, const void *bytes, size_t len) {
  return len == 0 || send(to, bytes, len, MSG_NOSIGNAL) == ssize_t(len);
}

static bool get(int from, void *bytes, size_t len) {
  return len == 0 || recv(from, bytes, len, MSG_WAITALL) == ssize_t(len);
}

static void *map(size_t len) {
  return mmap(nullptr, len, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
}

// A message on the control socket: a new pipeline's stack size and socket.
struct Opening {
  uint32_t stack = 0;
  iovec data{&stack, sizeof stack};
  alignas(cmsghdr) char control[CMSG_SPACE(sizeof(int))] = {};
  msghdr header{nullptr, 0, &data, 1, control, sizeof control, 0};
  int &socket() { return *reinterpret_cast<int *>(CMSG_DATA(CMSG_FIRSTHDR(&header))); }
};

#ifdef SINK

static std::atomic<bool> started;
static std::atomic<int> running;

__attribute__((constructor)) static void hide_from_children() {
  unsetenv("LD_PRELOAD");
  fcntl(CONTROL, F_SETFD, FD_CLOEXEC);
}

static void *serve(void *argument) {
  int socket = intptr_t(argument);
  auto function = RunFunctionPtr_t(dlsym(RTLD_DEFAULT, "offload_run"));
  for (Run run; started && get(socket, &run, sizeof run);) {
    std::vector<Use> uses(run.buffers);
    std::vector<void *> memory;
    // As on a card, the two arrays follow the misc data, aligned or not.
    Bytes misc(run.misc + 16 * run.buffers), area(run.area, GARBAGE);
    char *pointers = misc.data() + run.misc, *lengths = pointers + 8 * run.buffers;
    get(socket, misc.data(), run.misc);
    for (auto &use : uses) {
      get(socket, &use, sizeof use);
      void *start = map(use.len);
      if (use.access == COI_SINK_WRITE_ENTIRE) memset(start, GARBAGE, use.len);
      else get(socket, start, use.len);
      if (use.access == COI_SINK_READ) mprotect(start, use.len, PROT_READ);
      memcpy(pointers + 8 * memory.size(), &start, 8);
      memcpy(lengths + 8 * memory.size(), &use.len, 8);
      memory.push_back(start);
    }
    running++;
    function(run.buffers, (void **)pointers, (uint64_t *)lengths, misc.data(), run.misc, area.data(), run.area);
    put(socket, area.data(), run.area);
    for (size_t n = 0; n < uses.size(); n++) {
      if (uses[n].access != COI_SINK_READ) put(socket, memory[n], uses[n].len);
      munmap(memory[n], uses[n].len);
    }
    running--;
  }
  close(socket);
  return nullptr;
}

COIRESULT COIPipelineStartExecutingRunFunctions() { return started = true, COI_SUCCESS; }

COIRESULT COIProcessProxyFlush() { return COI_SUCCESS; }

COIRESULT COIProcessWaitForShutdown() {
  for (;;) {
    Opening opening;
    // The daemon kills the sinks of a source that has gone.
    if (recvmsg(CONTROL, &opening.header, MSG_CMSG_CLOEXEC) <= 0) kill(0, SIGKILL);
    if (opening.header.msg_controllen == 0) break;
    pthread_t thread;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    if (opening.stack) pthread_attr_setstacksize(&attributes, opening.stack);
    if (pthread_create(&thread, &attributes, serve, (void *)intptr_t(opening.socket()))) abort();
  }
  while (running) usleep(1000);
  return COI_SUCCESS;
}

#else

#define REFUSE_IF(condition, result) \
  if (condition) return result

struct coibuffer {
  char *bytes;
  uint64_t len;
};

// As in Intel's emulator, its thread starts with it, so a run function needs no memory for one.
struct coipipeline {
  std::atomic<int> socket;
  std::atomic<int> queued{0};
  std::mutex lock;
  std::condition_variable changed;
  std::function<void()> next;

  void run(std::function<void()> function) {
    std::lock_guard held(lock);
    next = std::move(function);
    changed.notify_one();
  }

  void serve() {
    for (;;) {
      std::unique_lock held(lock);
      changed.wait(held, [&] { return next || socket < 0; });
      auto function = std::exchange(next, nullptr);
      held.unlock();
      if (!function) return;
      function();
    }
  }

  // Waits for the run functions that are queued.
  void destroy() {
    while (queued) usleep(1000);
    std::lock_guard held(lock);
    close(socket.exchange(-1));
    changed.notify_one();
  }
};

// Its handle stays valid, so that a late use can be refused.
struct coiprocess {
  pid_t pid;
  int control;
  std::mutex lock;
  std::vector<COIPIPELINE> pipelines;
  bool destroyed = false;
};

struct Completion {
  std::mutex lock;
  bool ended = false;
  COIRESULT result;
  COI_EVENT_CALLBACK callback = nullptr;
  const void *data;
};

// The events that are pending, as COI_TIME_OUT_REACHED, or have failed with no callback.
static auto &events_lock = *new std::mutex;
static auto &event_results = *new std::map<uint64_t, COIRESULT>;
static std::atomic<uint64_t> last_event;

static uint64_t setting(const char *name) { return getenv(name) ? atoll(getenv(name)) : 0; }

// Intel's library does this for a card's first process, whatever handler the program has.
static void exit_on_interrupt() {
  if (signal(SIGINT, [](int number) { exit(number); }) == SIG_IGN) signal(SIGINT, SIG_IGN);
}

static bool mismatch(const void *array, uint64_t count) { return !array != !count; }

COIRESULT COIEngineGetCount(COI_DEVICE_TYPE type, uint32_t *count) {
  return *count = type == COI_DEVICE_MIC, COI_SUCCESS;
}

COIRESULT COIEngineGetHandle(COI_DEVICE_TYPE type, uint32_t index, COIENGINE *engine) {
  REFUSE_IF(type != COI_DEVICE_MIC || index > 0, COI_OUT_OF_RANGE);
  return *engine = COIENGINE(1), COI_SUCCESS;
}

COIRESULT COIEngineGetInfo(COIENGINE, uint32_t size, COI_ENGINE_INFO *info) {
  REFUSE_IF(size != sizeof *info, COI_SIZE_MISMATCH);
  return info->ISA = getenv("COI_MODEL_KNC") ? COI_DEVICE_KNC : COI_DEVICE_KNL, COI_SUCCESS;
}

COIRESULT COIProcessCreateFromMemory(COIENGINE, const char *name, const void *image, uint64_t len,
                                     int argc, const char **argv, uint8_t copy_environment,
                                     const char **more, uint8_t proxy, const char *, uint64_t,
                                     const char *, const char *, uint64_t, COIPROCESS *created) {
  REFUSE_IF(mismatch(argv, argc), COI_ARGUMENT_MISMATCH);
  REFUSE_IF(copy_environment || !proxy, COI_NOT_SUPPORTED);
  static std::once_flag first;
  std::call_once(first, exit_on_interrupt);
  usleep(1000 * setting("COI_MODEL_SLOW_START"));
  Dl_info library;
  dladdr((void *)mismatch, &library);
  std::string folder = library.dli_fname;
  std::string preload = "LD_PRELOAD=" + folder.substr(0, folder.rfind('/')) + "/libcoi_device.so.0";
  std::vector<const char *> args{name}, variables{preload.c_str(), "COI_ENGINE_INDEX=0"};
  args.insert(args.end(), argv, argv + argc);
  while (more && *more) variables.push_back(*more++);
  args.push_back(nullptr), variables.push_back(nullptr);

  int file = memfd_create(name, MFD_CLOEXEC), ends[2];
  REFUSE_IF(write(file, image, len) != ssize_t(len), COI_OUT_OF_MEMORY);
  socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], CONTROL);
  posix_spawn_file_actions_addclosefrom_np(&actions, CONTROL + 1);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
  auto process = *created = new coiprocess{0, ends[0]};
  auto path = "/proc/" + std::to_string(getpid()) + "/fd/" + std::to_string(file);
  int failure = posix_spawn(&process->pid, path.c_str(), &actions, &attributes,
                            (char **)args.data(), (char **)variables.data());
  posix_spawn_file_actions_destroy(&actions);
  close(file), close(ends[1]);
  return failure ? COI_INVALID_FILE : COI_SUCCESS;
}

COIRESULT COIProcessGetFunctionHandles(COIPROCESS, uint32_t count, const char **names, COIFUNCTION *found) {
  REFUSE_IF(count != 1 || strcmp(*names, "offload_run"), COI_DOES_NOT_EXIST);
  return *found = COIFUNCTION(1), COI_SUCCESS;
}

COIRESULT COIProcessDestroy(COIPROCESS process, int32_t limit, uint8_t force, int8_t *code, uint32_t *signal) {
  REFUSE_IF(process->destroyed, COI_INVALID_HANDLE);
  REFUSE_IF(limit == -1 && force, COI_ARGUMENT_MISMATCH);
  if (limit != 0) put(process->control, "stop", 4);
  siginfo_t end{};
  for (; waitid(P_PID, process->pid, &end, WEXITED | WNOHANG | WNOWAIT), !end.si_pid && limit; limit--) {
    usleep(1000);
  }
  REFUSE_IF(!end.si_pid && !force, COI_TIME_OUT_REACHED);
  int status;
  kill(-process->pid, SIGKILL);
  waitpid(process->pid, &status, 0);
  *code = WIFEXITED(status) ? WEXITSTATUS(status) : -1;
  *signal = WIFEXITED(status) ? 0 : WTERMSIG(status);
  std::lock_guard lock(process->lock);
  process->destroyed = true;
  close(process->control);
  for (auto pipeline : process->pipelines) pipeline->destroy();
  return COI_SUCCESS;
}

COIRESULT COIPipelineCreate(COIPROCESS process, COI_CPU_MASK, uint32_t stack, COIPIPELINE *created) {
  REFUSE_IF(stack && (stack < 16384 || stack % 4096), COI_OUT_OF_RANGE);
  std::lock_guard lock(process->lock);
  REFUSE_IF(process->destroyed, COI_INVALID_HANDLE);
  int ends[2];
  REFUSE_IF(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends), COI_RESOURCE_EXHAUSTED);
  auto pipeline = new coipipeline{ends[0]};
  try {
    std::thread(&coipipeline::serve, pipeline).detach();
  } catch (const std::system_error &) {
    close(ends[0]), close(ends[1]);
    delete pipeline;
    return COI_RESOURCE_EXHAUSTED;
  }
  Opening opening{stack};
  *CMSG_FIRSTHDR(&opening.header) = {CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
  opening.socket() = ends[1];
  bool sent = sendmsg(process->control, &opening.header, MSG_NOSIGNAL) > 0;
  close(ends[1]);
  process->pipelines.push_back(*created = pipeline);
  return sent ? COI_SUCCESS : COI_PROCESS_DIED;
}

COIRESULT COIPipelineDestroy(COIPIPELINE pipeline) { return pipeline->destroy(), COI_SUCCESS; }

COIRESULT COIPipelineRunFunction(COIPIPELINE pipeline, COIFUNCTION, uint32_t count, const COIBUFFER *handles,
                                 const COI_ACCESS_FLAGS *flags, uint32_t waits, const COIEVENT *events,
                                 const void *misc, uint16_t misc_len, void *area, uint16_t area_len,
                                 COIEVENT *event) {
  REFUSE_IF(count >= COI_PIPELINE_MAX_IN_BUFFERS, COI_OUT_OF_RANGE);
  REFUSE_IF(misc_len >= COI_PIPELINE_MAX_IN_MISC_DATA_LEN, COI_OUT_OF_RANGE);
  REFUSE_IF(mismatch(handles, count) || mismatch(flags, count) || mismatch(events, waits) ||
                mismatch(misc, misc_len) || mismatch(area, area_len),
            COI_ARGUMENT_MISMATCH);
  // The model runs one function at a time, which is all that offload queues.
  REFUSE_IF(pipeline->queued++, COI_NOT_SUPPORTED);
  std::vector<COIBUFFER> buffers(handles, handles + count);
  std::vector<COI_ACCESS_FLAGS> access(flags, flags + count);
  auto completion = new Completion;
  uint64_t number = ++last_event;
  *event = {uint64_t(completion), number};
  bool fails = false;
  for (auto buffer : buffers) fails |= buffer->len == setting("COI_MODEL_BAD_BUFFER");
  std::lock_guard listing(events_lock);
  event_results[number] = fails ? COI_OUT_OF_MEMORY : COI_TIME_OUT_REACHED;
  // Intel's library drops what depends on a failed transfer. Only COIEventWait then tells.
  if (fails) return pipeline->queued--, COI_SUCCESS;
  pipeline->run([=] {
    int socket = pipeline->socket;
    Run run{count, misc_len, area_len};
    bool sent = put(socket, &run, sizeof run) && put(socket, misc, misc_len);
    for (size_t n = 0; sent && n < count; n++) {
      Use use{buffers[n]->len, access[n]};
      sent = put(socket, &use, sizeof use) &&
             (use.access == COI_SINK_WRITE_ENTIRE || put(socket, buffers[n]->bytes, use.len));
    }
    bool answered = sent && get(socket, area, area_len);
    for (size_t n = 0; answered && n < count; n++) {
      answered = access[n] == COI_SINK_READ || get(socket, buffers[n]->bytes, buffers[n]->len);
    }
    pipeline->queued--;
    {
      std::lock_guard listing(events_lock);
      event_results.erase(number);
    }
    std::unique_lock lock(completion->lock);
    // Intel's library, too, reports success for a call that it could not send.
    completion->result = sent && !answered ? COI_PROCESS_DIED : COI_SUCCESS;
    completion->ended = true;
    if (!completion->callback) return;
    lock.unlock();
    completion->callback({}, completion->result, completion->data);
    delete completion;
  });
  return COI_SUCCESS;
}

COIRESULT COIEventWait(uint16_t count, const COIEVENT *event, int32_t limit, uint8_t, uint32_t *, uint32_t *) {
  REFUSE_IF(count != 1 || limit != 0, COI_NOT_SUPPORTED);
  std::lock_guard listing(events_lock);
  auto found = event_results.find(event->opaque[1]);
  return found == event_results.end() ? COI_SUCCESS : found->second;
}

COIRESULT COIEventRegisterCallback(const COIEVENT event, COI_EVENT_CALLBACK callback, const void *data,
                                   const uint64_t flags) {
  REFUSE_IF(flags, COI_ARGUMENT_MISMATCH);
  auto completion = (Completion *)event.opaque[0];
  std::unique_lock lock(completion->lock);
  completion->callback = callback, completion->data = data;
  if (!completion->ended) return COI_SUCCESS;
  lock.unlock();
  callback(event, completion->result, data);
  delete completion;
  return COI_SUCCESS;
}

COIRESULT COIBufferCreate(uint64_t size, COI_BUFFER_TYPE type, uint32_t, const void *, uint32_t users,
                          const COIPROCESS *, COIBUFFER *created) {
  REFUSE_IF(size == 0 || users == 0, COI_OUT_OF_RANGE);
  REFUSE_IF(type != COI_BUFFER_NORMAL, COI_NOT_SUPPORTED);
  uint64_t len = (size + 4095) / 4096 * 4096;
  void *bytes = map(len);
  REFUSE_IF(bytes == MAP_FAILED, COI_OUT_OF_MEMORY);
  return *created = new coibuffer{(char *)memset(bytes, GARBAGE, len), len}, COI_SUCCESS;
}

COIRESULT COIBufferWrite(COIBUFFER buffer, uint64_t at, const void *data, uint64_t len, COI_COPY_TYPE,
                         uint32_t waits, const COIEVENT *events, COIEVENT *) {
  REFUSE_IF(len == 0 || at + len > buffer->len, COI_OUT_OF_RANGE);
  REFUSE_IF(mismatch(events, waits), COI_ARGUMENT_MISMATCH);
  return memcpy(&buffer->bytes[at], data, len), COI_SUCCESS;
}

COIRESULT COIBufferRead(COIBUFFER buffer, uint64_t at, void *data, uint64_t len, COI_COPY_TYPE,
                        uint32_t waits, const COIEVENT *events, COIEVENT *) {
  REFUSE_IF(len == 0 || at + len > buffer->len, COI_OUT_OF_RANGE);
  REFUSE_IF(mismatch(events, waits), COI_ARGUMENT_MISMATCH);
  return memcpy(data, &buffer->bytes[at], len), COI_SUCCESS;
}

COIRESULT COIBufferDestroy(COIBUFFER buffer) {
  munmap(buffer->bytes, buffer->len);
  delete buffer;
  return COI_SUCCESS;
}

#endif
