#include "copy.h"

namespace google::protobuf {
namespace internal {

Text fixed_address_empty_string;
int64 starts, stops;
int log_level = 2;
bool deterministic;
int (*log_handler)(int);
const int kWireSizes[6] = {1, 8, 2, 3, 5, 4};

static const char* files[8];
static int file_count;
static void (*hooks[8])();
static int hook_count;
static int last_id;

static bool Same(const char* one, const char* other) {
  while (*one && *one == *other) ++one, ++other;
  return *one == *other;
}

void AddDescriptors(DescriptorTable* table) {
  if (table->added) return;
  table->added = true;
  ++*table->registrations;
  for (int i = 0; i < file_count; ++i) {
    if (Same(files[i], table->file)) __builtin_trap();
  }
  files[file_count++] = table->file;
}

int NextId() { return ++last_id; }
int LastId() { return last_id; }
int Zero() { return 0; }

int VarintSize(int64 value) {
  int size = 1;
  while (value >= 128) value >>= 7, ++size;
  return size;
}

void OnShutdown(void (*hook)()) { hooks[hook_count++ & 7] = hook; }

void RunShutdownHooks() {
  while (hook_count) hooks[--hook_count & 7]();
}

#ifdef __ELF__
void Fail(int code) { throw Error(code); }
__attribute__((destructor)) static void Stop() { ++stops; }
#endif

// Run on the framework's state, this would count a second time.
static int64 started = ++*static_cast<volatile int64*>(&starts);

}  // namespace internal

Error::~Error() {}
MessageLite::~MessageLite() {}
int64 MessageLite::ByteSize() const { return internal::file_count; }

const void* MessageLite::Pool() const {
  // The real runtime's messages, by which a stripped copy is known.
  if (internal::file_count < 0) return "google/protobuf/descriptor_database.cc";
  if (internal::file_count > 8) return "File already exists in database: ";
  return internal::files;
}

}  // namespace google::protobuf
