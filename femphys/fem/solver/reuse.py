"""Solving a step with an old Jacobian: sweeps of the field split, with Anderson acceleration.

An iteration costs one residual and one solve with each diagonal block. What the acceleration
learns of the true Jacobian is kept from step to step, so most steps take one or two.
"""

import numpy as np
from petsc4py import PETSc

from femphys.fem.parallel import total
from femphys.fem.solver import options
from femphys.fem.solver.jacobian import Block, Jacobian
from femphys.fem.solver.preconditioner import add_storage, is_plain_lu, is_singular
from femphys.fem.solver.splits import Split, wrap
from femphys.fem.solver.system import System

_MEMORY = 12  # secant pairs
_PATIENCE = 5  # iterations in which the step must at least halve
_MOST_ITERATIONS = 60
_LEAST_RATE = 0.03  # a faster contraction than this is taken for luck


class Sweep:
    """Block Gauss-Seidel: the inverse of the Jacobian's lower triangle. Collective."""

    def __init__(self, system: System, jacobian: Jacobian) -> None:
        self._system, self._jacobian = system, jacobian
        self._right, self._result = np.zeros((2, system.owned))
        self._rights = [wrap(self._right[s.slice], system.comm) for s in system.splits]
        self._results = [wrap(self._result[s.slice], system.comm) for s in system.splits]
        self._solvers: dict[int, _BlockSolver] = {}
        self._lower: list[list] = []

    def linearise(self, storage: bool) -> bool:
        """Move to the fields' present state, and say whether every block can be inverted there.

        A block whose inputs are the same is kept. `storage` is that of `add_storage`.
        """
        system, jacobian = self._system, self._jacobian
        self._lower = [[] for _ in system.splits]
        for i, split in reversed(list(enumerate(system.splits))):
            row = [(j, block) for j in range(i + 1) if (block := jacobian.block(i, j))]
            for _, block in row:
                block.update()
            diagonal = row.pop()[1]
            self._lower[i] = [(block.matrix, self._results[j]) for j, block in row]
            if storage:
                add_storage(system, jacobian, i, {j: s.ksp for j, s in self._solvers.items()})
            if i in self._solvers and not self._solvers[i].follow():
                self._solvers.pop(i).destroy()
            if i not in self._solvers:
                self._solvers[i] = _BlockSolver(system, split, diagonal)
            if is_singular(self._solvers[i].ksp, diagonal.typical):
                return False
        return True

    def __call__(self, residual: np.ndarray) -> np.ndarray:
        """The step that the lower triangle proposes."""
        self._right[:] = residual
        for i, (right, result) in enumerate(zip(self._rights, self._results, strict=True)):
            for matrix, earlier in self._lower[i]:
                matrix.multAdd(earlier, right, right)
            self._solvers[i].ksp.solve(right, result)
            result.scale(-1.0)
        return self._result.copy()

    def release(self) -> None:
        """Free the factors."""
        while self._solvers:
            self._solvers.popitem()[1].destroy()

    def destroy(self) -> None:
        self.release()
        for vector in (*self._rights, *self._results):
            vector.destroy()


class _BlockSolver:
    """The factors of a diagonal block, or the solver that the user chose for it."""

    def __init__(self, system: System, split: Split, block: Block) -> None:
        self._block, self._version, prefix = block, block.version, options.new_prefix()
        self.ksp = PETSc.KSP().create(system.comm)
        self.ksp.setOptionsPrefix(prefix)
        with options.applied(system, prefix, options.block_options(system, split), split):
            self.ksp.setOperators(block.matrix)
            self.ksp.setFromOptions()
            self._plain, self._by_node = is_plain_lu(self.ksp.getPC()), None
            if self._plain and split.block_size > 1:  # factors stored by node are 40% faster
                self._by_node = block.matrix.convert("baij", PETSc.Mat())
                self.ksp.setOperators(self._by_node)
            self.ksp.setUp()

    def follow(self) -> bool:
        """Catch up with the block, unless old pivots or grids would leave a trace in the result."""
        if self._version == self._block.version:
            return True
        if not self._plain or self.ksp.getPC().getFailedReason():
            return False
        if self._by_node:
            self._block.matrix.convert("baij", self._by_node)
        self.ksp.getPC().setUp()
        self._version = self._block.version
        return True

    def destroy(self) -> None:
        self.ksp.destroy()
        if self._by_node:
            self._by_node.destroy()


class Anderson:
    """Corrects a proposed step g by the secant pairs (dx, dg) seen so far.

    step = g - (dX + dG) c,   where c minimises |g - dG c| over the system's sample of entries
    """

    def __init__(self, system: System) -> None:
        self._system = system
        self._dg = np.zeros((_MEMORY + 1, len(system.sample)))  # and then g
        self._sum = np.zeros((_MEMORY, system.owned))
        self.clear()

    def clear(self) -> None:
        self._count = 0

    def learn(self, dx: np.ndarray, dg: np.ndarray) -> None:
        slot = self._count % _MEMORY
        self._count += 1
        self._dg[slot] = dg[self._system.sample]
        np.add(dx, dg, out=self._sum[slot])

    def correct(self, g: np.ndarray, scales: np.ndarray) -> np.ndarray:
        system, used = self._system, min(self._count, _MEMORY)
        if not used:
            return g
        self._dg[used] = g[system.sample]
        rows = self._dg[: used + 1] * (1 / scales)[system.sample_field]
        gram = total(system.comm, rows @ rows.T)
        lengths = np.sqrt(gram.diagonal()[:-1]) + 1e-100
        regular = gram[:-1, :-1] / lengths / lengths[:, None]
        regular.flat[:: used + 1] += 1e-8
        c = np.linalg.solve(regular, gram[-1, :-1] / lengths) / lengths
        return g - c @ self._sum[:used]


class Reuse:
    """The iteration itself. Each solve counts as one quasi-Newton step. Collective."""

    def __init__(self, system: System, jacobian: Jacobian) -> None:
        self._system = system
        self.sweep, self._anderson = Sweep(system, jacobian), Anderson(system)
        self._rate = 0.5

    def linearise(self, x: np.ndarray, storage: bool) -> bool:
        self._system.work["linearisations"] += 1
        self._system.set_state(x)
        self._anderson.clear()
        self._rate = 0.5
        return self.sweep.linearise(storage)

    def solve(self, x: np.ndarray, tolerance: float, strict: bool) -> np.ndarray | None:
        """The solution near x, or None as soon as the iteration stops closing in on one.

        The error is estimated from the last step and the rate at which steps shrink. With `strict`
        that step must itself be within the tolerance.
        """
        system = self._system
        changes: list[float] = []
        step = last = x
        system.work["newton_iterations"] += 1
        while len(changes) < _MOST_ITERATIONS:
            system.work["krylov_iterations"] += 1
            proposal = self.sweep(system.residual(x))
            scales = np.maximum(system.scales, system.sizes(x + proposal))
            if not np.isfinite(scales).all():
                return None
            if changes:
                self._anderson.learn(step, proposal - last)
            step, last = self._anderson.correct(proposal, scales), proposal
            x = x + step
            # The acceleration can stall, so its own step alone proves nothing.
            change = (system.sizes(np.maximum(abs(step), abs(proposal))) / scales).max()

            # With steps that shrink at this rate, rate / (1 - rate) of the last one is left to go.
            if changes:
                self._rate = max(change / changes[-1], self._rate / 3, _LEAST_RATE)
            else:
                self._rate *= 1.3  # trust in an old rate fades
            self._rate = min(self._rate, 0.9)
            if change * max(self._rate / (1 - self._rate), strict) <= tolerance:
                return x
            changes.append(change)
            if len(changes) > _PATIENCE and not change < changes[-1 - _PATIENCE] / 2:
                return None
        return None
