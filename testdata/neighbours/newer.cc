// A part of the miniature's protobuf that an older copy lacks.
#include "copy.h"

namespace google::protobuf::internal {
long Allocations() { return allocations; }
}  // namespace google::protobuf::internal
