#include "copy.h"

namespace pbi = google::protobuf::internal;

static int registrations;
pbi::DescriptorTable descriptor_table_tensorflow_2fop_5fdef_2eproto = {
    false, "tensorflow/op_def.proto", &registrations};
static bool descriptors_added =
    (pbi::AddDescriptors(&descriptor_table_tensorflow_2fop_5fdef_2eproto), true);

namespace tensorflow {

OpDef _OpDef_default_instance_;
TensorShapeProto _TensorShapeProto_default_instance_;

OpDef::OpDef() : name(pbi::DefaultText()) {}
OpDef::~OpDef() { clear_name(); }
int64 OpDef::ByteSize() const { return has_name() ? 2 + pbi::VarintSize(name->bytes[0]) : 0; }

void OpDef::set_name(char letter) {
  if (!has_name()) name = new pbi::Text();
  name->bytes[0] = letter;
}

TensorShapeProto::TensorShapeProto() : rank(0) {}
TensorShapeProto::~TensorShapeProto() {}

int64 TensorShapeProto::ByteSize() const {
  int64 size = 0;
  for (int i = 0; i < rank; ++i) size += pbi::VarintSize(dims[i]);
  return size;
}

void TensorShapeProto::add_dim(int64 size) {
  pbi::Allocate(8);
  dims[rank++ & 3] = size;
}

}  // namespace tensorflow
