// The code of one library that uses a copy. Each `ROLE_check_*` returns whether it went right.
#include <dlfcn.h>

#include "core.h"

#define JOIN_(a, b) a##_##b
#define JOIN(a, b) JOIN_(a, b)
#define API(name) extern "C" int JOIN(ROLE, name)(int release)

#ifdef WEAKLY
#define IMPORT __attribute__((weak))
#else
#define IMPORT
#endif

#ifdef OP
static tensorflow::OpDefBuilder op("Op");
#endif

#ifdef CODEC
#define LOOKED_UP "deflateRelease"
extern "C" {
IMPORT int deflateRelease(), deflateNext(), codec_call(int);
IMPORT long codec_depth();
extern __thread long deflate_depth;
}
API(next) { return deflateNext ? deflateNext() : 0; }
API(check_release) { return deflateRelease && deflateRelease() == release; }
API(check_inner_release) { return codec_call && codec_call(0) == release; }
API(check_whole) {
  if (!deflateNext || !codec_call) return false;
  int last = deflateNext();
  return codec_call(1) == last + 1 && codec_call(1) + 1 == deflateNext();
}
#ifndef WEAKLY
API(check_thread) {
  long before = codec_depth();
  deflate_depth += 1000;
  return codec_depth() == before + 1000;
}
#endif
static bool works(void* found, int release) { return found && ((int (*)())found)() == release; }

#else
#define LOOKED_UP "_ZN6google8protobuf8internal4ZeroEv"
using namespace google::protobuf::internal;
namespace google::protobuf::internal {
long Allocations();
}
API(next) { return NextId(); }
API(check_whole) {
  long before = Allocations();
  allocations += 1000;
  return Allocations() == before + 1000;
}
static bool works(void* found, int) { return found && ((int (*)())found)() == 0; }
#endif

#ifdef CROSSING
API(check_crossing) { return tensorflow::OpDef().name == &fixed_address_empty_string; }
#endif

#ifdef PROTO
static int registrations;
DescriptorTable JOIN(descriptor_table, JOIN(PROTO, 2eproto)) = {false, FILE_NAME, &registrations};
static bool added = (AddDescriptors(&JOIN(descriptor_table, JOIN(PROTO, 2eproto))), true);
#endif

#ifdef PROBE
extern "C" __attribute__((weak)) int deflateProbe();
API(check_probe) { return !deflateProbe; }
#endif

#ifdef DLSYM_DEFAULT
API(check_dlsym_default) { return works(dlsym(RTLD_DEFAULT, LOOKED_UP), release); }
#endif

#ifdef DLSYM_HANDLE
API(check_dlsym_handle) {
  Dl_info self;
  dladdr((void*)works, &self);
  return works(dlsym(dlopen(self.dli_fname, RTLD_LAZY), LOOKED_UP), release);
}
#endif
