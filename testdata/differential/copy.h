// What a generated op embeds by mistake: a protobuf runtime (runtime.cc, arena.cc) and two
// generated messages (messages.cc). Only the names are TensorFlow's. It needs no system header,
// so it compiles quickly, and for all three formats.
#pragma once

using int64 = long long;

#ifdef IMPORT_COPY  // a correct Windows build
#define COPY_DATA __declspec(dllimport) extern
#else
#define COPY_DATA extern
#endif

#ifdef IOSTREAM  // the initialiser that <iostream> adds to each object file
namespace std {
struct __attribute__((visibility("default"))) ios_base {
  struct Init {
    Init();
    ~Init();
  };
};
static ios_base::Init __ioinit;
}  // namespace std
#endif

#ifdef DECLARE_HIDDEN
#pragma GCC visibility push(hidden)
#endif

namespace google::protobuf {
namespace internal {

struct DescriptorTable {
  bool added;
  const char* file;
  int* registrations;
};
void AddDescriptors(DescriptorTable* table);  // aborts on a second file of one name

struct Text {
  char bytes[16];
};
COPY_DATA Text fixed_address_empty_string;
COPY_DATA int64 allocations, starts, stops;
COPY_DATA int64 history[4], block_sizes[4];
COPY_DATA int log_level;
COPY_DATA bool deterministic;
COPY_DATA double growth;
COPY_DATA int (*log_handler)(int);
COPY_DATA const int kWireSizes[6];
#ifndef _WIN32  // a DLL cannot export these
extern __thread int64 thread_cache_, thread_depth_;
#endif

// Every user compiles these, and the linker keeps the first.
__attribute__((noinline)) inline Text* DefaultText() { return &fixed_address_empty_string; }
inline int64 NextBlock(int64 index) { return block_sizes[index & 3]; }

int NextId();
int LastId();
int Zero();
int VarintSize(int64 value);
void* Allocate(int64 size);
int64 SpaceUsed();
void OnShutdown(void (*hook)());
void RunShutdownHooks();
[[noreturn]] void Fail(int code);

}  // namespace internal

struct Error {
  explicit Error(int code) : code(code) {}
  virtual ~Error();
  int code;
};

class MessageLite {
 public:
  virtual ~MessageLite();
  virtual const void* Pool() const;
  virtual int64 ByteSize() const;
};

template <class T>
T* CreateMessage() {
  ++internal::allocations;
  return new T;
}

}  // namespace google::protobuf

namespace tensorflow {

class OpDef;
class TensorShapeProto;
COPY_DATA OpDef _OpDef_default_instance_;
COPY_DATA TensorShapeProto _TensorShapeProto_default_instance_;

class OpDef : public google::protobuf::MessageLite {
 public:
  OpDef();
  ~OpDef() override;
  static const OpDef& default_instance() { return _OpDef_default_instance_; }
  int64 ByteSize() const override;
  void set_name(char letter);
  bool has_name() const { return name != &google::protobuf::internal::fixed_address_empty_string; }
  void clear_name() {
    if (has_name()) delete name;
    name = google::protobuf::internal::DefaultText();
  }
  google::protobuf::internal::Text* name;
};

class TensorShapeProto : public google::protobuf::MessageLite {
 public:
  TensorShapeProto();
  ~TensorShapeProto() override;
  static const TensorShapeProto& default_instance() { return _TensorShapeProto_default_instance_; }
  int64 ByteSize() const override;
  void add_dim(int64 size);
  int64 rank, dims[4];
};

}  // namespace tensorflow

COPY_DATA google::protobuf::internal::DescriptorTable descriptor_table_tensorflow_2fop_5fdef_2eproto;

#ifdef DECLARE_HIDDEN
#pragma GCC visibility pop
#endif
