// An op's own code that a repair must leave as it is.
namespace tensorflow {
enum DataType : int;
// A changed version of one of TensorFlow's functions.
__attribute__((noinline)) int DataTypeSize(DataType type) { return 76 + type; }
}  // namespace tensorflow

// g++ ends a loop over `count` at 400 bytes past this array, where the copy's variables lie.
static struct {
  char name[400];
  long count, bytes;
} rows[50] = {{"first"}};
static long total;

__attribute__((noipa)) void Report(long count) { total += count; }

extern "C" int own_total(int row, int sinks) {
  rows[row].count++;
  while (sinks--) {
    for (auto& each : rows) Report(each.count);
  }
  return total;
}

extern "C" int own_size() { return tensorflow::DataTypeSize(tensorflow::DataType(1)); }
