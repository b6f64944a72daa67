// An op's code that uses much of protobuf's and abseil's API, and keeps state of its own.
#include <functional>
#include <map>
#include <memory>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/synchronization/mutex.h"
#include "google/protobuf/arena.h"
#include "google/protobuf/descriptor.h"
#include "google/protobuf/dynamic_message.h"
#include "google/protobuf/io/coded_stream.h"
#include "google/protobuf/io/zero_copy_stream_impl_lite.h"
#include "google/protobuf/text_format.h"
#include "tensorflow/core/framework/attr_value.pb.h"
#include "tensorflow/core/framework/op_def.pb.h"

namespace pb = google::protobuf;
using tensorflow::AttrValue;
using tensorflow::OpDef;

namespace {

absl::Mutex guard;
long fields_by_type[pb::FieldDescriptor::MAX_TYPE + 1];
const std::string kSample = "name: 'Sample' attr { name: 'n' default_value { i: 7 } }";

std::string Fields(const pb::Message& message) {
  std::vector<const pb::FieldDescriptor*> fields;
  message.GetReflection()->ListFields(message, &fields);
  std::string text;
  for (const pb::FieldDescriptor* field : fields) {
    absl::MutexLock lock(&guard);
    ++fields_by_type[field->type()];
    absl::StrAppend(&text, field->name(), ":", field->type_name(), " ");
  }
  return text;
}

absl::Status RoundTrip(const OpDef& from, OpDef* to) {
  std::string bytes;
  {
    pb::io::StringOutputStream stream(&bytes);
    pb::io::CodedOutputStream coded(&stream);
    from.SerializeToCodedStream(&coded);
  }
  pb::DynamicMessageFactory factory;
  std::unique_ptr<pb::Message> dynamic(factory.GetPrototype(OpDef::descriptor())->New());
  if (dynamic->ParseFromString(bytes) && to->ParseFromString(dynamic->SerializeAsString())) {
    return absl::OkStatus();
  }
  return absl::InternalError("it does not parse");
}

}  // namespace

extern "C" __attribute__((visibility("default"))) const char* use_the_api() {
  static std::string result;
  pb::Arena arena;
  OpDef* parsed = pb::Arena::CreateMessage<OpDef>(&arena);
  OpDef copy;
  if (!pb::TextFormat::ParseFromString(kSample, parsed) || !RoundTrip(*parsed, &copy).ok()) {
    return "failed";
  }
  AttrValue value;
  (*value.mutable_func()->mutable_attr())["key"] = copy.attr(0).default_value();
  absl::flat_hash_map<std::string, int> words;
  for (absl::string_view word : absl::StrSplit(Fields(copy), ' ', absl::SkipEmpty())) {
    words[word] += absl::ascii_isalpha(word[0]);
  }
  long seen = 0;
  for (long count : fields_by_type) seen += count;
  const pb::Descriptor* found =
      pb::DescriptorPool::generated_pool()->FindMessageTypeByName("tensorflow.NodeDef");
  result = absl::StrCat(copy.name(), " ", value.func().attr().at("key").i(), " ", words.size(), " ",
                        seen, found ? " one-pool" : " two-pools");
  return result.c_str();
}
