// An initialiser of the op's own, in an object file of its own, that mentions the copy.
#include <vector>

#include "tensorflow/core/framework/tensor_shape.pb.h"

using tensorflow::TensorShapeProto;

inline std::vector<const google::protobuf::Message*>& Prototypes() {
  static std::vector<const google::protobuf::Message*> all;
  return all;
}

#ifdef REGISTRATION
static bool r = (Prototypes().push_back(&TensorShapeProto::default_instance()), true);
#else
extern "C" int prototype_count() { return Prototypes().size(); }
extern "C" const void* first_prototype() { return Prototypes().front(); }
#endif
