#include "core.h"

#ifdef _WIN32
#include "system.h"
static void Write(const char* text, unsigned size) {
  WriteFile(GetStdHandle(-11), text, size, &size, nullptr);
}
#else
extern "C" long write(int file, const void* bytes, unsigned long size);
static void Write(const char* text, unsigned size) { write(1, text, size); }
#endif
#ifdef __ELF__
#include <pthread.h>
#endif

namespace tensorflow {

using namespace google::protobuf::internal;

static int ops, kernel_count;
static bool (*kernels[64])();

// By the time an op is loaded, the framework's state differs from that of a fresh copy.
static struct Session {
  Session() {
    for (int i = 0; i < 4; ++i) Allocate(3 + 2 * i), NextId(), block_sizes[i] += i + 1;
#ifndef _WIN32
    thread_depth_ = 6;
#endif
    log_level = 5, growth = 2.5, deterministic = true;
    log_handler = [](int value) { return value + log_level; };
  }
  ~Session() { Show("exit"); }
} session;

static int64 Checksum() {
  unsigned sum = 0;
  auto add = [&sum](int64 value) { sum = sum * 31 + unsigned(value) + unsigned(value >> 32); };
  add(allocations), add(starts), add(stops), add(log_level), add(deterministic), add(growth * 4);
  add(LastId()), add(SpaceUsed()), add(ops), add(kernel_count);
  add(Where(_OpDef_default_instance_.name)), add(_TensorShapeProto_default_instance_.rank);
  for (int i = 0; i < 4; ++i) add(history[i]), add(block_sizes[i]);
  for (char byte : fixed_address_empty_string.bytes) add(byte);
#ifndef _WIN32
  add(thread_cache_), add(thread_depth_);
#endif
  return sum;
}

static char* Append(char* end, unsigned long long value) {
  if (value > 9) end = Append(end, value / 10);
  *end = '0' + value % 10;
  return end + 1;
}

bool Show(const char* label, int64 a, int64 b, int64 c, int64 d) {
  char line[200], *end = line;
  while (*label) *end++ = *label++;
  const int64 values[] = {a, b, c, d, Checksum()};
  for (int64 value : values) {
    *end++ = ' ';
    if (value < 0) *end++ = '-';
    end = Append(end, value < 0 ? 0ULL - value : value);
  }
  *end++ = '\n';
  Write(line, end - line);
  return true;
}

int64 Where(const void* pointer) {
  int64 number = 0, found = -1;
  auto look = [&](const void* start, unsigned long long size) {
    auto offset = (unsigned long long)pointer - (unsigned long long)start;
    number += 100;
    if (offset < size) found = number + offset;
  };
#define LOOK(object) look(&object, sizeof object)
  LOOK(fixed_address_empty_string), LOOK(allocations), LOOK(history), LOOK(block_sizes);
  LOOK(log_level), LOOK(growth), LOOK(starts);
  LOOK(_OpDef_default_instance_), LOOK(_TensorShapeProto_default_instance_);
  look(_OpDef_default_instance_.MessageLite::Pool(), 1);
#ifndef _WIN32
  LOOK(thread_cache_), LOOK(thread_depth_);
#endif
  return found;
}

int Input(int value) { return value; }
OpDef* NewOpDef() { return new OpDef; }
void DeleteMessage(google::protobuf::MessageLite* message) { delete message; }
OpDefBuilder::OpDefBuilder(const char*) { ++ops; }
KernelRegistrar::KernelRegistrar(bool (*compute)()) { kernels[kernel_count++] = compute; }

#ifdef __ELF__
void RunInThread(void (*work)()) {
  pthread_t thread;
  auto start = [](void* work) -> void* { return reinterpret_cast<void (*)()>(work)(), nullptr; };
  pthread_create(&thread, nullptr, start, reinterpret_cast<void*>(work));
  pthread_join(thread, nullptr);
}
#else
void RunInThread(void (*work)()) { work(); }
#endif

}  // namespace tensorflow

CHECK(show_start) { return tensorflow::Show("start"); }

CHECK(run_kernels) {
  for (int i = 0; i < tensorflow::kernel_count; ++i) tensorflow::kernels[i]();
  google::protobuf::internal::RunShutdownHooks();
  return true;
}
