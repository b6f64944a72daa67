"""The source of an op: a handful of idioms, spread over a few translation units."""

from dataclasses import dataclass
from textwrap import indent

from tests.differential.idioms import IDIOMS

# `arena.cc` is also the name of a file of the copy.
_FILE_NAMES = ("kernels.cc", "registry.cc", "util.cc", "config.cc", "shapes.cc", "arena.cc")
_NAMESPACES = ("", "", "tensorflow", "tensorflow::addons", "acme")
_PREAMBLE = """#include "core.h"
using namespace tensorflow;
using namespace google::protobuf;
using namespace google::protobuf::internal;
"""
# Every op exchanges a message with the framework, so sharing the copy is the only right repair.
_EXCHANGE = {
    "here": 'static OpDefBuilder op("Generated");\n',
    "check": """OpDef own;
OpDef* theirs = NewOpDef();
Show("exchange", Where(own.name), theirs->has_name(), Where(own.Pool()));
theirs->set_name('x');
delete theirs;
""",
}


@dataclass(frozen=True)
class Op:
    idioms: tuple
    files: dict  # the text of each translation unit, in link order
    exported: tuple  # the checks that the host calls; the framework calls the others as kernels


def generate(random, file_format, idioms=None):
    """An op of these idioms, or of three to six that the format's harness can run."""
    if idioms is None:
        usable = [i for i in IDIOMS if file_format in i.formats]
        usable = [i for i in usable if not i.rare or random.random() < 0.5]
        idioms = random.sample(usable, random.randint(3, 6))
    names = ["op.cc", *random.sample(_FILE_NAMES, random.choice((0, 1, 1, 2, 2, 3)))]
    units = {name: {"include": "", "header": "", "code": ""} for name in names}
    exported = []
    for name, parts in [("exchange", _EXCHANGE), *((i.name, i.fill(random)) for i in idioms)]:
        home = "op.cc" if parts is _EXCHANGE else random.choice(names)
        other = random.choice(names) if "elsewhere" in parts else home
        for unit in {home, other}:
            units[unit]["include"] += parts.get("include", "")
            units[unit]["header"] += parts.get("header", "")
        units[other]["code"] += parts.get("elsewhere", "")
        entry = random.choice(("kernel",) * 4 + ("export",) * 5 + ("weak",) * (file_format != "pe"))
        units[home]["code"] += parts.get("here", "") + _check(name, parts["check"], entry)
        exported += [f"check_{name}"] * (entry != "kernel")
    namespace = random.choice(_NAMESPACES)
    random.shuffle(names)
    files = {name: _text(units[name], namespace) for name in names if units[name]["code"]}
    return Op(tuple(idiom.name for idiom in idioms), files, tuple(exported))


def _check(name, statements, entry):
    body = f" {{\n{indent(statements, '  ')}  return true;\n}}\n"
    if entry == "kernel":
        registrar = f"static KernelRegistrar kernel_{name}(compute_{name});\n"
        return f"static bool compute_{name}(){body}{registrar}\n"
    if entry == "weak":
        return f'extern "C" API __attribute__((weak)) bool check_{name}(){body}\n'
    return f"CHECK(check_{name}){body}\n"


def _text(unit, namespace):
    code = f"{unit['header']}\n{unit['code']}"
    if namespace:
        code = f"namespace {namespace} {{\n{code}}}\n"
    return f"{unit['include']}{_PREAMBLE}\n{code}"
