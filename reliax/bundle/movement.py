from reliax.formatting import counted


def worst_few(lines: list[str], shown: int = 8) -> list[str]:
    more = len(lines) - shown
    return [*lines[:shown], f"and {counted(more, 'more field')}"] if more > 0 else list(lines)
