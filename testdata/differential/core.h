// What only the framework has. Ops import it, and use it to show what they computed.
#pragma once
#include "copy.h"

#ifdef _WIN32
#define API
#define CHECK(name) extern "C" __declspec(dllexport) bool name()
#else
#define API __attribute__((visibility("default")))
#define CHECK(name) extern "C" API bool name()
#endif
#define NOINLINE __attribute__((noinline))

namespace tensorflow {

// Prints a line with these values and a checksum of the framework's state. Returns true.
API bool Show(const char* label, int64 a = 0, int64 b = 0, int64 c = 0, int64 d = 0);
// A number for the place in the framework's own objects that this points to, or -1.
API int64 Where(const void* pointer);
// Returns its argument, which the op's compiler cannot know.
API int Input(int value);

API OpDef* NewOpDef();
API void DeleteMessage(google::protobuf::MessageLite* message);
API void RunInThread(void (*work)());

struct API OpDefBuilder {
  explicit OpDefBuilder(const char* name);
};
struct API KernelRegistrar {
  explicit KernelRegistrar(bool (*compute)());
};

}  // namespace tensorflow
