// Opens a library globally from native code, as plugin systems do.
#include <dlfcn.h>

extern "C" int preload(const char* file) { return dlopen(file, RTLD_NOW | RTLD_GLOBAL) != nullptr; }
