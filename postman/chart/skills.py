"""The skills that `skill_path` lists: folders of NAME/SKILL.md. A fault in one is only ever a warning."""

from __future__ import annotations

import os
import re

from postman.chart.fields import Fields, in_ticks, spelled
from postman.chart.model import Problem, Skill
from postman.chart.source import Unreadable, read_source
from postman.chart.yaml_text import BadYaml, find_front_matter, load_block
from postman.text import one_line

MOST_SKILLS = 500


def read_skills(front: Fields, chart_folder: str, sources: list[str]) -> list[Skill]:
    """By name; of two with one name, the later path's. Adds what it looked at to `sources`."""
    skills: dict[str, Skill] = {}
    seen: dict[str, Skill | None] = {}
    for entry in front.each("skill_path", "`skill_path`", short="path")[:MOST_SKILLS]:
        # `inject` chooses which of upstream's pings carry the list; here every briefing does.
        entry.expect(("path", "skills", "inject"))
        if not (written := entry.required("path")):
            continue
        folder = os.path.normpath(os.path.join(chart_folder, os.path.expanduser(written)))
        sources.append(folder)
        for name in _names(entry, folder):
            file = os.path.join(folder, name, "SKILL.md")
            if len(seen) == MOST_SKILLS:
                entry.fault("path", f"goes past the limit of {MOST_SKILLS} skills; list fewer", "warning")
                break
            if file not in seen:
                sources.append(file)
                seen[file] = _skill(entry, folder, name)
            if skill := seen[file]:
                skills[skill.name] = skill
    return sorted(skills.values())


def _names(entry: Fields, folder: str) -> list[str]:
    try:
        present = sorted(found.name for found in os.scandir(folder) if found.is_dir())
    except (OSError, ValueError):
        entry.fault(
            "path", f"names no folder: {in_ticks(entry.get('path'))}; its skills are left out", "warning"
        )
        return []
    if entry.get("skills") in (None, "all"):
        return present
    for name in entry.texts("skills"):
        if name not in present or not os.path.exists(os.path.join(folder, name, "SKILL.md")):
            entry.fault("skills", f"names {in_ticks(name)}, which has no SKILL.md there", "warning")
    return [name for name in entry.texts("skills") if name in present]


def _skill(entry: Fields, folder: str, name: str) -> Skill | None:
    file = os.path.join(folder, name, "SKILL.md")
    if not os.path.lexists(file):
        return None
    try:
        header = _header(read_source(file))
    except (Unreadable, BadYaml) as fault:
        cause = fault.cause if isinstance(fault, BadYaml) else fault.message
        entry.problems.append(Problem("warning", fault.line, f"this skill is left out: {cause}", file))
        return None
    if not header.get("description"):
        entry.problems.append(Problem("warning", 1, "this skill has no `description`; add one", file))
    description = one_line(spelled(header.get("description") or ""), 1024)
    return Skill(one_line(spelled(header.get("name") or name), 64), description, folder)


def _header(text: str) -> dict[str, object]:
    if not (found := find_front_matter(text)):
        return {}
    try:
        return load_block(found.source, found.first_line, room=4096)
    except BadYaml:
        # Agent CLIs take `description: Use when: ...`, which is not YAML, so many skills are written so.
        lines = dict(re.findall(r"(?m)^(name|description): +(\w[^\r\n]*)", found.source))
        if len(lines) < 2:
            raise
        return lines
