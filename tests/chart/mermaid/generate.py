"""Seeded flowcharts that use all of Mermaid's grammar, and the same with slips of the hand."""

# ruff: noqa: SIM905
import random

NAMES = (
    "lead coder a b c w1 w-2 gpt-5.1 code_reviewer 司令塔 レビュー Ünï ops xo repo inbox orchestrator xavier "
    "endpoint back-end classy End default v João 7 2nd qa:critic _tmp direction caller"
).split()
TEXTS = (
    "task",
    "two words",
    "follow-up",
    "50% done",
    "日本語 🤖",
    "a<br/>b",
    "ok?",
    "it's #1",
    "a: b, c & d",
)
QUOTED = ("a --> b", "x; y", "(p) [q] {r}", "yes | no", "%% no", "`**bold**`", "two\nlines", "end", "me@host")
SHAPES = "[.] (.) ([.]) [[.]] [(.)] ((.)) (((.))) >.] {.} {{.}} [/./] [\\.\\] [/.\\] [\\./] (-.-)".split()
LINKS = (
    "--> ---> --- ---- ==> === ====> -.-> -..-> -.- ~~~ <--> <==> <-.-> --o --x ==o -.-x o--o x==x".split()
)
HALVES = [pair.split() for pair in ("-- -->", "-- ---", "== ==>", "-. .->", "-. .-", "<-- -->", "x-- --x")]
ASIDES = (
    "",
    "%% a --> ghost",
    "classDef hot fill:#f9f,stroke:#333,stroke-width:4px;",
    "classDef cold stroke-dasharray: 5 5",
    "linkStyle default color:gray",
    "accTitle: a --- ghost",
    "accDescr {\n a --> ghost\n}",
    "direction LR",
)
HEADS = ("", "", "", "%% ours\n", "---\ntitle: a --- b\n---\n", "%%{init: {'theme': 'dark'}}%%\n", "\n  ")
SLIPS = [*'-.=<>ox&|;:"[](){}@%#,/\\ \n', "--", "-->", "end", "subgraph ", ":::", "%%", " & ", "direction TB"]


class Author:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.pick = self.random.choice
        self.names = self.random.sample(NAMES, 7)
        self.closed = []
        self.ids = 0

    def sometimes(self, chance):
        return self.random.random() < chance

    def text(self):
        return f'"{self.pick(QUOTED)}"' if self.sometimes(0.3) else self.pick(TEXTS)

    def node(self, top):
        if top and self.closed and self.sometimes(0.2):
            return self.pick(self.closed)
        node = self.pick(self.names)
        if self.sometimes(0.3):
            node += self.pick(SHAPES).replace(".", self.text())
        elif self.sometimes(0.05):
            return node + self.pick(('@{ shape: cyl, label: "a } b" }', "@{\n  shape: hex\n}"))
        return node + (":::hot" if self.sometimes(0.1) else "")

    def link(self):
        if self.sometimes(0.2):
            first, second = self.pick(HALVES)
            return f" {first} {self.text()} {second} "
        link = self.pick(LINKS)
        if self.sometimes(0.05):
            self.ids += 1
            return f" e{self.ids}@{link} "
        before = " " if link[0] in "ox" or "João" in self.names else self.pick(("", " ", " ", "\n  "))
        if self.sometimes(0.2):
            return f"{before}{link}|{self.text()}|{self.pick(('', ' '))}"
        return before + link + (" " if link[-1] != ">" else self.pick(("", " ", " ", "\n  ")))

    def chain(self, top):
        lists = [
            " & ".join(self.node(top) for _ in range(self.pick((1, 1, 1, 2, 3))))
            for _ in range(self.pick((1, 2, 2, 2, 3, 4)))
        ]
        return lists[0] + "".join(self.link() + nodes for nodes in lists[1:])

    def subgraph(self, depth):
        self.ids += 1
        name = f"team{self.ids}"
        title = self.pick(
            (name, name, f"{name} [{self.text()}]", f"{name}[The team]", f"The {name}", f'"A {name}"')
        )
        body = [f"  {self.pick(self.names)}_{name}", *self.block(depth + 1)]
        if title.startswith(name):
            self.closed.append(name)
        return [f"subgraph {title}", *body, "end"]

    def block(self, depth=0):
        lines = []
        for _ in range(self.random.randint(1, 3 if depth else 6)):
            name = self.pick(self.names)
            if depth < 3 and self.sometimes(0.15):
                lines += self.subgraph(depth)
            elif self.sometimes(0.2):
                about = (f"class {name} hot", f"style {name} fill:#eee", f'click {name} "a--b;c" "tip"')
                lines.append(self.pick(ASIDES + about))
            else:
                lines.append(self.chain(not depth) + self.pick(("", "", ";", f"; {self.chain(not depth)}")))
        return ["  " + line for line in lines]


def flowchart(seed):
    author = Author(seed)
    header = author.pick(HEADS) + author.pick(("graph LR", "graph TD;", "flowchart TB", "flowchart"))
    return "\n".join([header, *author.block(), ""]).replace("\n", author.pick(("\n", "\n", "\r\n")))


def mistyped(seed):
    source, chance = flowchart(seed), random.Random(seed)
    for _ in range(chance.choice((1, 1, 2))):
        at = chance.randrange(len(source))
        source = (
            source[:at]
            + chance.choice(["", chance.choice(SLIPS)])
            + source[at + chance.choice((0, 1, 1, 2)) :]
        )
    return source
