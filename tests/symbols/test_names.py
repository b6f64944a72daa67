"""Mangled names of both ABIs. The compiler mangles the hard ones, so that none is made up."""

import random

import pytest

from tests.support.cache import run
from tfrepair.symbols import msvc, names

SOURCE = """
namespace other { template <class... T> struct Box {}; enum class Kind { a }; int value; }
namespace outer { namespace inner {
struct Plain { Plain(); virtual ~Plain(); int method(int) const; static int member; int field; };
Plain::Plain() {}
Plain::~Plain() {}
int Plain::method(int) const { static int calls = member; return ++calls; }
int Plain::member;
bool operator==(const Plain&, const Plain&) { return true; }
namespace { int unnamed; }
int* lambda() { return [] { static int inside; return inside ? &inside : &unnamed; }(); }
template <class T, auto V> struct Holder { static int held; void use(T*) {} };
template <class T, auto V> int Holder<T, V>::held;
template <class... T> void function(T&&...) {}
template struct Holder<other::Box<>, 0>;
template struct Holder<other::Box<other::Box<int, const char*>, other::Kind>, -70000>;
template struct Holder<int (*)(other::Box<long>&, ...), &other::value>;
template struct Holder<int (Plain::*)(int) const, &Plain::method>;
template struct Holder<const int[3][40], other::Kind::a>;
template struct Holder<int Plain::*, &Plain::field>;
template struct Holder<void(bool, decltype(nullptr)), nullptr>;
template void function<other::Box<wchar_t>, const double&>(other::Box<wchar_t>&&, const double&);
}}
"""


@pytest.fixture(scope="module", params=["x86_64-linux-gnu", "x86_64-pc-windows-msvc"])
def mangled(request, tmp_path_factory):
    file = tmp_path_factory.mktemp("names") / "names.o"
    compiler = ("clang++-16", f"--target={request.param}", "-std=c++17", "-w", "-xc++")
    run(*compiler, "-c", "-", "-o", file, input=SOURCE.encode())
    listed = run("llvm-nm-16", "--defined-only", "-j", file).split()
    return [name for name in listed if names.is_cxx(name) and "inner" in name]


def test_the_outermost_names_are_found(mangled):
    assert len(mangled) > 25
    assert [name for name in mangled if names.scope(name)[:2] != ("outer", "inner")] == []
    held = {names.scope(name) for name in mangled if "held" in name}
    assert held in ({("outer", "inner", "Holder")}, {("outer", "inner", "Holder", "held")})


def test_a_static_variable_knows_its_function(mangled):
    variable = min((name for name in mangled if "calls" in name), key=len)
    (function,) = set(names.enclosing_functions(variable)) & set(mangled)
    assert "outer::inner::Plain::method(int) const" in names.demangle(function)
    assert not list(names.enclosing_functions(function))


def test_damaged_names_are_only_unreadable(mangled):
    generator = random.Random(5)
    for _ in range(3000):
        name = list(generator.choice(mangled))
        name[generator.randrange(len(name))] = generator.choice("?@$0_AVYZ\xff")
        text = "".join(name[: generator.choice((len(name), generator.randrange(len(name))))])
        assert all(isinstance(part, str) for part in names.scope(text))
        assert all(function[2:] in text for function in names.enclosing_functions(text))
    assert names.scope("?f@" + "?$a@V" * 700) == names.scope("?" * 4000) == ("std",)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("_ZN10tensorflow5OpDef5ClearEv", ("tensorflow", "OpDef", "Clear")),
        ("?Clear@OpDef@tensorflow@@UEAAXXZ", ("tensorflow", "OpDef", "Clear")),
        ("_ZN10tensorflow5OpDefD1Ev", ("tensorflow", "OpDef")),
        ("??1OpDef@tensorflow@@UEAA@XZ", ("tensorflow", "OpDef")),
        ("??_R0?AVOpDef@tensorflow@@@8", ("tensorflow", "OpDef")),
        ("??__Eregistry@tensorflow@@YAXXZ", ("tensorflow", "registry")),
        ("??__E?table@Op@tensorflow@@2HA@@YAXXZ", ("tensorflow", "Op", "table")),
        ("_Znwm", ("std",)),
        ("??2@YAPEAX_K@Z", ("std",)),
        ("TF_NewStatus", ()),
    ],
)
def test_scope(name, expected):
    assert names.scope(name) == expected


@pytest.mark.parametrize(
    ("name", "from_header"),
    [
        ("?text@tensorflow@@3V?$basic_string@D@std@@A", False),
        ("??0OpDef@tensorflow@@QEAA@AEBV?$vector@H@std@@@Z", False),
        ("?id@?$numpunct@D@std@@2Vlocale@2@A", True),
        ("??$Create@H@Arena@protobuf@google@@SAPEAHXZ", True),
        ("?last@?1??NextId@tensorflow@@YAHXZ@4HA", True),
        ("??_7OpDef@tensorflow@@6B@", True),
    ],
)
def test_what_many_files_may_define(name, from_header):
    assert msvc.is_from_header(name) == from_header


def test_abseil_releases_and_string_abis():
    both = ["_ZN4absl12lts_202301255Mutex4LockEv", "?Lock@Mutex@lts_2020_09_23@absl@@QEAAXXZ"]
    assert names.abseil_releases(both) == ["lts_2020_09_23", "lts_20230125"]
    assert names.cxx_abi(["_Z1fNSt7__cxx1112basic_stringIcEE"]).endswith("ABI=1)")
    assert names.cxx_abi(["_Z1fRKSs"]).endswith("ABI=0)")
    assert names.cxx_abi(["_ZNSt3__15mutex4lockEv"]) == "libc++"
    assert names.cxx_abi(both) is None


def test_names_read_as_a_programmer_writes_them():
    string = "V?$basic_string@DU?$char_traits@D@std@@V?$allocator@D@2@@std@@"
    assert names.demangle(f"?Set@Op@tensorflow@@QEAAX{string}@Z").endswith("Op::Set(std::string)")
    assert names.demangle("??1Op@tensorflow@@UEAA@XZ") == "tensorflow::Op::~Op(void)"
    assert names.examples(["_Z1fv", "plain", "?broken", "longest_of_all"]) == (
        "f(), plain, ?broken and 1 more"
    )
