#include "copy.h"

namespace google::protobuf::internal {

int64 allocations;
int64 history[4];
int64 block_sizes[4] = {32, 64, 128, 256};
double growth = 1;
#ifndef _WIN32
__thread int64 thread_cache_;
__thread int64 thread_depth_ = 1;
#endif

namespace {

struct Blocks {
  Blocks() : used(Zero()) {}
  ~Blocks() { stops += 10; }
  int64 used;
  int64 words[32];
} blocks;

}  // namespace

void* Allocate(int64 size) {
  history[allocations++ & 3] = size;
  blocks.used += NextBlock(size);
#ifndef _WIN32
  thread_cache_ += size;
#endif
  return &blocks.words[size & 31];
}

int64 SpaceUsed() { return blocks.used; }

}  // namespace google::protobuf::internal
