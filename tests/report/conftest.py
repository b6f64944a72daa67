import pytest

import tfrepair
from tests.report.hostile import FILE, SYMBOL
from tests.support.fakes import library
from tests.support.mini import OP, mini_tensorflow
from tests.support.schema import valid
from tests.support.wheels import make_wheel, unpack


@pytest.fixture(scope="session")
def hostile(tmp_path_factory):
    """Each kind of document, about a wheel whose file and symbol names try to be markup."""
    folder, target = tmp_path_factory.mktemp("hostile"), mini_tensorflow(mode="global").site
    length = len(SYMBOL.encode())
    filler = "x" * length
    embeds = f"""namespace google::protobuf {{
        namespace internal {{ long allocations; int NextId() {{ return ++allocations; }} }}
        int {filler}() {{ return internal::NextId(); }} auto* used = {filler}; }}"""
    needs = f"""namespace tensorflow {{ int {filler}(); }}
        int call() {{ return {filler}() + ReaderBase(); }}"""

    def built(text):
        return library(text).read_bytes().replace(filler.encode(), SYMBOL.encode())

    good = make_wheel(folder / "good", {f"demo/{FILE}": built(embeds)})
    bad = make_wheel(folder / "bad", {OP: built(needs), f"demo/{FILE}": built(needs)})
    site = unpack(bad, folder / "site")
    (site / "tensorflow").symlink_to(target / "tensorflow")
    documents = {
        "fix": tfrepair.fix(good, tensorflow=target, wheel_dir=folder / "out"),
        "check": tfrepair.check(bad, tensorflow=target),
        "diff": tfrepair.diff(good, bad),
        "doctor": tfrepair.doctor(site),
        "symbol": tfrepair.find_symbol(f"_ZN10tensorflow{length}{SYMBOL}Ev", site),
    }
    return {name: valid(document) for name, document in documents.items()}
