#!/usr/bin/env python3
"""Keep the meter and the autoscaler small: few numbers, and no circle of imports."""

import re
import sys
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
POLICY = ROOT / "policy/src"
ELSEWHERE = ["metrics/src/objective.rs", "queue/src/verdict.rs", "queue/src/waiting.rs"]
MOST_NUMBERS = 45


def code(path: Path) -> str:
    """Without tests, comments and strings."""
    source = path.read_text().split("#[cfg(test)]\nmod tests")[0]
    return re.sub(r'//.*|\x27.\x27|"(\\[\s\S]|[^"\\])*"', "", source)


def numbers(path: Path) -> list[str]:
    found = re.findall(r"(?<![\w.])\d[\d_]*(?:\.\d+)?(?:e-?\d+)?", code(path))
    return [number for number in found if float(number) not in (0, 1, 2)]


def imports(path: Path, exported_from: dict[str, str]) -> set[str]:
    """The crate's top-level modules that a file names."""
    names = re.findall(r"\bcrate::(\w+|\{[^}]*\})", code(path))
    return {exported_from.get(name, name) for name in re.findall(r"\w+", " ".join(names))}


def main() -> None:
    files = [path for path in sorted(POLICY.rglob("*.rs")) if path.name != "tests.rs"]
    found = [n for path in [*files, *(ROOT / name for name in ELSEWHERE)] for n in numbers(path)]
    if len(found) > MOST_NUMBERS:
        sys.exit(f"the autoscaler has {len(found)} numbers, over {MOST_NUMBERS}: {' '.join(found)}")

    exports = re.findall(r"pub use (\w+)::([^;]+);", code(POLICY / "lib.rs"))
    exported_from = {name: of for of, names in exports for name in re.findall(r"\w+", names)}
    modules = TopologicalSorter[str]()
    for path in files:
        top, *inner = path.relative_to(POLICY).with_suffix("").parts
        modules.add(top, *imports(path, exported_from) - {top})
        for module in inner:
            siblings = re.findall(r"\bsuper::(\w+)", code(path))
            modules.add(f"{top}::{module}", *(f"{top}::{name}" for name in siblings))
    try:
        modules.prepare()
    except CycleError as error:
        sys.exit(f"the autoscaler's modules import in a circle: {' → '.join(error.args[1])}")
    print(f"The autoscaler has {len(found)} numbers besides 0, 1 and 2, and no circle of imports.")


if __name__ == "__main__":
    main()
