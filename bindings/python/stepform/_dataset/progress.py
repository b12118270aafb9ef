"""Progress bars, on standard error."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def progress_bar(
    shown: bool, title: str, total: int, unit: str
) -> Iterator[Callable[[int], object]]:
    """Gives the function that advances the bar."""
    if not shown:
        yield lambda _: None
        return
    from tqdm import tqdm

    with tqdm(desc=title, total=total, unit=unit, unit_scale=True) as bar:
        # Work may count more than was foreseen, as when `prepare` adds frames.
        yield lambda amount: bar.update(min(amount, total - bar.n) if total else amount)
