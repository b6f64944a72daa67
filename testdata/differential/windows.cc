// What generated ops need of Microsoft's C runtime, beyond testdata/pe/startup.cc.

void* operator new[](size_t size) { return operator new(size); }
void operator delete[](void* block) noexcept { operator delete(block); }

extern "C" {

int _purecall() { __builtin_trap(); }

void* memset(void* start, int byte, size_t size) {
  for (size_t i = 0; i < size; ++i) static_cast<char*>(start)[i] = byte;
  return start;
}

void* memcpy(void* to, const void* from, size_t size) {
  for (size_t i = 0; i < size; ++i) static_cast<char*>(to)[i] = static_cast<const char*>(from)[i];
  return to;
}

}
