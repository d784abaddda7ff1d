"""Binary decision diagrams, which give equal Boolean functions equal numbers."""

from collections.abc import Sequence

from dfarl.errors import DfarlError

FALSE, TRUE = 0, 1
MAX_WORK = 1_500_000  # remembered operations: a few seconds and a few hundred megabytes


class Diagrams:
    """A table of nodes (variable, low, high), with lower-numbered variables nearer the root."""

    def __init__(self, columns: int) -> None:
        self._nodes = [(MAX_WORK, FALSE, FALSE), (MAX_WORK, TRUE, TRUE)]
        self._numbers: dict[tuple[int, int, int], int] = {}
        self._choices: dict[tuple[int, int, int], int] = {}
        self._substituted = {FALSE: [FALSE] * columns, TRUE: [TRUE] * columns}

    def variable(self, index: int) -> int:
        return self._make_node(index, FALSE, TRUE)

    def choose(self, test: int, yes: int, no: int) -> int:
        """If `test` then `yes` else `no`, from which every connective follows."""
        if test <= TRUE or yes == no:
            return yes if test else no
        if (yes, no) == (TRUE, FALSE):
            return test
        key = test, yes, no
        if key not in self._choices:
            nodes = [self._nodes[node] for node in key]
            top = min(nodes)[0]
            lows, highs = zip(
                *(
                    node[1:] if node[0] == top else (n, n)
                    for n, node in zip(key, nodes, strict=True)
                ),
                strict=True,
            )
            self._choices[key] = self._make_node(top, self.choose(*lows), self.choose(*highs))
            self._check_work()
        return self._choices[key]

    def substitute(self, node: int, rows: Sequence[Sequence[int]]) -> Sequence[int]:
        """For each column, `node` with each variable v replaced by `rows[v][column]`.

        Between calls, rows may be added but never changed.
        """
        if node not in self._substituted:
            variable, low, high = self._nodes[node]
            columns = zip(
                rows[variable], self.substitute(high, rows), self.substitute(low, rows), strict=True
            )
            self._substituted[node] = [
                yes if test == TRUE else no if test == FALSE else self.choose(test, yes, no)
                for test, yes, no in columns
            ]
            self._check_work()
        return self._substituted[node]

    def evaluate_all_false(self, node: int) -> bool:
        while node > TRUE:
            node = self._nodes[node][1]
        return node == TRUE

    def _make_node(self, variable: int, low: int, high: int) -> int:
        if low == high:
            return low
        key = variable, low, high
        if key not in self._numbers:
            self._numbers[key] = len(self._nodes)
            self._nodes.append(key)
        return self._numbers[key]

    def _check_work(self) -> None:
        cells = len(self._substituted) * len(self._substituted[FALSE])
        if len(self._choices) + cells // 8 > MAX_WORK:  # a cell is far cheaper than a choice
            raise DfarlError(f"the formula passes the limit of {MAX_WORK:,} compilation steps")
