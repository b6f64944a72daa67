// One of each kind of symbol that a linker map prints. Each SHIFT_ macro makes a slightly
// different build whose sections keep their sizes.
namespace own {
struct Shape {
  Shape();
  virtual ~Shape();
  int sides(const char*) const;
  int count;
};
Shape::Shape() : count(3) {}
Shape::~Shape() { asm volatile("nop"); }
int Shape::sides(const char* text) const {
  static int first = *text;
  return first++;
}
int level = 3;
int table[10];
thread_local int started = 4;
thread_local long zeroed;
Shape shape;
template <class T> __attribute__((noinline)) T total(T more) {
  static T sum;
  return sum += more;
}
#define FILLED(name, nops) \
  __attribute__((noinline)) void name() { asm volatile(".rept " #nops "\nnop\n.endr"); }
#ifdef SHIFT_FUNCTIONS
FILLED(early, 48) FILLED(late, 16)
#else
FILLED(early, 16) FILLED(late, 48)
#endif
}  // namespace own

static int calls;
__attribute__((noinline)) static int count(int more) { return calls += more; }
int first_twin();
int second_twin();

extern "C" {
#ifdef SHIFT_EXPORTS
int entry_b = 1, entry_a = 1;
#else
int entry_a = 1, entry_b = 1;
#endif
const char* entry(int x) {
  own::early();
  own::late();
  x += own::started++ + own::zeroed++ + own::level++ + own::table[x]++ + own::shape.sides("a");
  return count(x) + own::total(x) + first_twin() + second_twin() ? "merged" : "strings";
}
}
