"""What a seed means: a family of wheels that embed one thing, each in its own way."""

from dataclasses import dataclass, replace
from random import Random

FAMILY = 5  # so a seed gives ten pairs for five repairs


@dataclass(frozen=True)
class User:
    """A library that uses the copy. Python opens `ext` and `more`, and `ext` links `helper`."""

    role: str
    source: str  # "static": it has a copy. "linked": it links one. "underlinked": it leans on one
    macros: tuple  # for testdata/neighbours/user.cc

    @property
    def checks(self):
        codec = "CODEC" in self.macros
        names = ["whole", *["release", "inner_release"] * codec]
        names += ["thread"] * (codec and "WEAKLY" not in self.macros)
        optional = ("CROSSING", "PROBE", "DLSYM_DEFAULT", "DLSYM_HANDLE")
        return names + [macro.lower() for macro in optional if macro in self.macros]


@dataclass(frozen=True)
class Design:
    name: str
    subject: str  # "codec" or "protobuf"
    release: int  # two copies of one release have one hashed name
    home: str  # of the copy: "static", or a library with a "hashed" or a "plain" name
    binding: str  # how a copy is linked: "exported", "versioned" or "symbolic-functions"
    preload: str  # who opens the copy with RTLD_GLOBAL: "", "python" or "native"
    lookup: str  # how Python names a function of the copy: "", "attribute", "string" or "header"
    users: tuple
    bundled_helper: bool  # it has a hashed name, which equal helpers share
    op: bool
    older: bool  # the runtime lacks a part, which TensorFlow provides
    messages: bool  # the copy has TensorFlow's messages too
    linker: str
    flags: tuple
    platform: str
    by_pattern: bool = False  # Python finds a hashed file with a glob

    def __str__(self):
        words = [self.subject, f"release={self.release}", self.home, self.binding]
        words += [f"{key}={getattr(self, key)}" for key in ("preload", "lookup") if vars(self)[key]]
        marks = ("op", "older", "messages", "bundled_helper", "by_pattern")
        words += [key for key in marks if vars(self)[key]]
        for user in self.users:
            shown = [m for m in user.macros if m not in ("CODEC", "OP") and "FILE_NAME" not in m]
            words.append(f"{user.role}({' '.join([user.source, *shown])})")
        return " ".join([f"{self.name}:", *words, self.linker, *self.flags, self.platform])


def family(seed):
    """The loading mode of the TensorFlow that they are repaired against, and the wheels."""
    random = Random(f"neighbours {seed}")
    subject, mode = random.choice(("codec", "protobuf")), random.choice(("global", "local"))
    designs = [_design(random, f"wheel{number}", subject) for number in range(FAMILY)]
    return mode, [replace(design, by_pattern=random.random() < 0.25) for design in designs]


def _design(random, name, subject):
    def chance(share):
        return random.random() < share

    codec = subject == "codec"
    home = random.choice(("static", "static", "hashed", "hashed", "hashed", "plain"))
    op = chance(0.2 if codec else 0.6)
    preload = random.choice(("python", "python", "native")) if chance(0.25) else ""
    crossing = op and not codec and chance(0.4)
    roles = ["ext", *random.choice((["helper"], ["more"], ["helper", "more"]))]
    users = []
    for role in roles:
        own = "static" if home == "static" else "linked"
        # A helper can lean on the library that loads it, and any library on a preloaded one.
        may_lean = role == "helper" or (preload and (role, home) != ("ext", "static"))
        source = "underlinked" if may_lean and chance(0.6) else own
        macros = ["CODEC"] * codec + ["OP"] * (op and (role == "ext" or chance(0.5)))
        if codec:
            macros += ["WEAKLY"] * (source != "static" and chance(0.2))
            macros += ["PROBE"] * (not op and chance(0.2))
        elif chance(0.6 if role == "ext" else 0.2):
            # Ops have files of their own. Two that share one are reported, and cannot both load.
            stem = f"{name}_{role}" if op or chance(0.5) else f"common_{role}"
            macros += [f"PROTO={stem.replace('_', '_5f')}", f'FILE_NAME="{stem}.proto"']
        macros += ["CROSSING"] * (crossing and role == "ext")
        if chance(0.12):
            macros.append(
                "DLSYM_DEFAULT" if source == "underlinked" or chance(0.3) else "DLSYM_HANDLE"
            )
        users.append(User(role, source, tuple(macros)))
    return Design(
        name,
        subject,
        release=random.choice((1, 1, 2)),
        home=home,
        binding=random.choice((*["exported"] * 6, "versioned", "symbolic-functions")),
        preload=preload,
        lookup=random.choice(("attribute", "string", "header")) if chance(0.25) else "",
        users=tuple(users),
        bundled_helper=home == "hashed" and "helper" in roles and not op and chance(0.5),
        op=op,
        older=op and not codec and chance(0.25),
        messages=crossing and chance(0.3),
        linker=random.choice(("bfd", "gold", "lld")),
        flags=random.choice(((), (), ("-Wl,-z,now",), ("-Wl,-s",))),
        platform=random.choice(("manylinux_2_28_x86_64",) * 2 + ("manylinux2014_x86_64",)),
    )
