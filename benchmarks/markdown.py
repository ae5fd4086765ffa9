"""Prints a benchmark's figures as a Markdown table, a row as soon as it is measured."""


def print_row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def print_head(*names: str) -> None:
    print()
    print_row(*names)
    print("|---" * len(names) + "|")
