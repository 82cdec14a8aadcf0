"""Sound files to start from, and the ways in which they are spoiled."""

import re

FLOWCHART = """%%{init: {"theme": "dark"}}%%
flowchart LR
  accTitle: The team
  boss([Boss]):::entry -- asks --> worker & 検査["a `b` c"]
  subgraph pool [The pool]
    direction TB
    worker e1@<-.-> lab:worker
    subgraph inner
      x@{ shape: cyl, label: "X" } ==>|ok| y{{Y}}
    end
  end
  boss --- pool; y ~~~ boss %% note
  class boss ui_node,command_approver_node
  classDef entry fill:#fff
  linkStyle 0 stroke:red
  click boss "https://example.org"
"""

CHART = """---
ui_node: [boss]
due: 2h
retention: never
notify: [say, hello]
skill_path: [{path: skills, skills: [git], inject: ping}]
hooks: &hooks
  pre_send: {command: lint, timeout: 5s}
  pre_tool_call: [guard, {command: g, tools: "Edit|Write"}]
cron:
  - name: am
    schedule: "*/5 9-17 L * mon#2"
    tz: Asia/Tokyo
    to: [worker#1, "@all"]
    message: |
      Go.
    reply_required: yes
approval: {approver: boss, expires: 5m, rules: [git*, {label: db, mode: advisory}]}
doors: {mcp: {port: 8000, <<: *hooks}}
relay: {url_env: NATS}
---
# Team
## 1. `edges`
```mermaid
graph LR
  boss --- worker --> lab:worker
```
## `message_footer`
{sender} {reply_command}
Boss
----
---
role: Leads.
---
<!-- note -->
## `worker`
### `role`
Builds.
### `profile`
```yaml
args: --model "big"
prompt: '^> $'
wake: type
count: 2
allowed_mcp: [a]
preferences: {tone: [short]}
bounding: {max_open_requests: 3}
a2a_url: https://example.org/a
created_at: 2026-01-31T09:00:00+09:00
archived: false
```
> - Do it.
"""

TOML = """[postman]
edges = ["boss --- worker", "worker -- lab:worker"]
ui_node = "boss"
common_template = '''Be
kind'''
base_dir = 1979-05-27T07:32:00Z
[[postman.command_approval]]
label = "x"
mode = "warn-only"
approval_ttl_seconds = 90.5
[[postman.workspace_tree]]
session = "lab"
parent = "main"
[worker]
role = "Builds"
template = "Do it"
"""

DROP = """---
from: boss
to: [worker]
subject: "Re: 障害"
reply_required: true
urgent: no
due: 15m
key: k1
---
The body.
"""

MAIL = """---
params:
  input_request_id: ireq_1
  fills_input_request_id: ireq_0
  replyTo: 0.md
  from: boss
  to: lab:worker
  messageId: 1.md
  replyPolicy: required
  timestamp: 2026-01-31T09:00:00Z
  tmuxSession: proj
---
<!-- tmux-a2a-postman:sender-body-boundary:1.md -->
Footer
<!-- tmux-a2a-postman:sender-body-boundary:1.md -->
---

The body.
"""

AWKWARD = [
    *"\0\t\r\n\x1b\x85\u2028\ufeff\u202e²İ障😀\\\"'`*&!|>%@#:,;-[](){}<~",
    *(
        "---\n",
        "```\n",
        "## ",
        "- ",
        ": ",
        "null",
        "true",
        "[]",
        "{}",
        "[[a]]",
        "{a: {b: c}}",
        "''",
        "-1",
        "0",
    ),
    *(
        "1e999",
        "nan",
        "inf",
        "9" * 5000,
        "0001-01-01T00:00:00+23:59",
        "9999-12-31T23:59:59-23:59",
        "../..",
        "~x",
    ),
    *(
        '"\\0"',
        '"\\ud800"',
        "&a ",
        "*a ",
        "<<: ",
        "? ",
        "!!binary ",
        "a{99999999999}",
        "(?i",
        "[[a]",
        "end",
        "-->",
    ),
]


def spoiled(random, text):
    """`text` after a few edits, as bytes."""
    for _ in range(random.choice((1, 1, 2, 3, 8))):
        text = random.choice(EDITS)(random, text)[:200_000]
    data = text.encode(random.choice(["utf-8"] * 20 + ["utf-16", "cp932", "utf-32"]), "replace")
    return data[: random.randrange(len(data) + 1)] if random.random() < 0.03 else data


def _stretch(random, text):
    start = random.randrange(len(text) + 1)
    return start, start + random.choice((0, 1, 1, 2, 5, 40))


def _replace(random, text):
    start, end = _stretch(random, text)
    return text[:start] + random.choice(["", *AWKWARD]) + text[end:]


def _repeat(random, text):
    """Long runs find the loops and patterns whose cost is quadratic."""
    start, end = _stretch(random, text)
    run = text[start:end] or random.choice(AWKWARD)
    return text[:start] + run * (random.choice((2, 2, 40, 40, 40, 1500, 60_000)) // len(run) + 2) + text[end:]


def _change_value(random, text):
    found = random.choice([*re.finditer(r"(?<=[:=] )[^\n,}]+", text)] or [re.match("", text)])
    return text[: found.start()] + random.choice(AWKWARD) + text[found.end() :]


def _move_line(random, text):
    lines = text.splitlines(keepends=True) or [""]
    line = random.choice(lines) if random.random() < 0.5 else lines.pop(random.randrange(len(lines)))
    lines.insert(random.randrange(len(lines) + 1), line)
    return "".join(lines)


EDITS = (_replace, _replace, _repeat, _change_value, _change_value, _move_line)
