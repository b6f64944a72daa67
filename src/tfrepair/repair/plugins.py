"""The `plugin-double-load` finding.

`import tensorflow` initialises every library in `tensorflow-plugins/` once for each path by
which it reaches that folder, and `lib` and its symbolic link `lib64` are two.
"""

import posixpath

from tfrepair.diagnose.case import Case
from tfrepair.facts.tensorflow import INIT_DEVICE, INIT_GRAPH, PLUGIN_ENTRY_POINTS, PLUGIN_FOLDER
from tfrepair.model import GUARDED, Binary, Finding, Names, Severity, refusal


def plan_guards(case: Case) -> None:
    """Report each plugin's entry points that can run twice, and plan to guard them."""
    guards: dict[Binary, Names] = {}
    for plugin in case.binaries:
        if posixpath.dirname(plugin.path or "") != PLUGIN_FOLDER:
            continue
        wanted, siblings = PLUGIN_ENTRY_POINTS, case.loader.scopes[plugin].siblings
        has_graph = any(INIT_GRAPH in binary.exports for binary in siblings)
        # dlsym on the plugin also finds what its dependencies define.
        for binary in siblings:
            if (found := wanted & binary.exports) and GUARDED not in binary.marks:
                # TensorFlow 2.11 wants a device or a graph module on every path, so the guard
                # needs this entry point to stand in with.
                if INIT_DEVICE in found and not has_graph:
                    found |= {INIT_GRAPH}
                guards[binary] = guards.get(binary, found) | found
            wanted -= found
    for binary, names in guards.items():
        _guard(case, binary, names)


def _guard(case: Case, binary: Binary, names: Names) -> None:
    repairable = case.rules.has_resolvers
    listed = ", ".join(sorted(names & binary.exports))
    finding = Finding(
        "plugin-double-load",
        Severity.WARNING,
        binary.member,
        "`import tensorflow` can abort where two paths lead to site-packages, such as lib and"
        f" lib64: it then calls {listed} twice.",
        repair="guard" if repairable else None,
        at_source="make each entry point an IFUNC whose resolver answers only once"
        if repairable
        else "leave one path to site-packages: this system's loader allows no guard",
        symbols=names & binary.exports,
    )
    if not case.report(finding) or not repairable:
        return
    for other in case.loader.loaded_by[binary]:
        for sibling in case.loader.scopes[other].siblings:
            used = names & (sibling.imports | sibling.optional_imports | sibling.replaceable)
            if used and sibling is not binary:
                reason = (
                    f"{sibling.file_name} binds to {min(used)}, and would use up its one answer"
                )
                case.report(refusal(binary.member, reason, "call it under another name there"))
                return
    case.edit(binary, guard=names)
