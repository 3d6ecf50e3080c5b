"""PETSc's field split of the Jacobian at some state, and when to move it to another."""

import contextlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from petsc4py import PETSc

from femphys.fem.solver import options
from femphys.fem.solver.jacobian import Block, Jacobian
from femphys.fem.solver.splits import wrap
from femphys.fem.solver.system import System

_COST = 30  # of building it, in Krylov iterations
_STIFFEST = 1e3  # times the typical diagonal: stiffer rows of a residual are weighted down


class Preconditioner:
    """Called with a residual, it proposes a step. Collective.

    `stiffness` is a measure of each row. `influence[i, j]` is the most that a unit change in split
    j can move split i, with its neighbours held.
    """

    def __init__(self, system: System, jacobian: Jacobian) -> None:
        self._system, self._jacobian = system, jacobian
        self._objects, self.is_due = contextlib.ExitStack(), True

    def linearise(self, monolithic: bool, keep_stiffness: bool = False) -> None:
        """Build it at the fields' present state. `monolithic` factorises the whole matrix."""
        system, splits = self._system, range(len(self._system.splits))
        system.work["linearisations"] += 1
        self.release()
        blocks = [[self._jacobian.block(i, j) for j in splits] for i in splits]
        for row in blocks:
            for block in filter(None, row):
                block.update(keep_stiffness)
        own: list[Any] = [row[i] for i, row in enumerate(blocks)]
        stiffness = [np.fmax(b.typical, abs(b.diagonal()) / _STIFFEST) for b in own]
        norms = [[b.matrix.norm(PETSc.NormType.INFINITY) if b else 0 for b in r] for r in blocks]
        self.stiffness = np.concatenate(stiffness)
        self.influence = np.nan_to_num(norms, posinf=0.0) * (1 - np.eye(len(blocks)))
        self.influence /= [[block.typical] for block in own]

        matrices = [[block and block.matrix for block in row] for row in blocks]
        self._nest = self._own(PETSc.Mat().createNest(matrices, comm=system.comm))
        self._nest.setVecType("standard")
        self._in, self._out, self._storage = np.zeros((3, system.owned))
        self._vectors = [self._own(wrap(array, system.comm)) for array in (self._in, self._out)]
        self._pc, prefix = self._own(PETSc.PC().create(system.comm)), options.new_prefix()
        self._pc.setOptionsPrefix(prefix)
        self._pc.setOperators(self._nest if len(blocks) > 1 else own[0].matrix)
        only = system.splits[0] if len(blocks) == 1 else None
        with options.applied(system, prefix, self._options(monolithic), only):
            self._pc.setFromOptions()
            names = [split.name for split in system.splits]
            self._pc.setFieldSplitIS(*zip(names, self._nest.getNestISs()[0], strict=True))
            self._use_blocks(self._pc)
            self._pc.setUp()
            if self._pc.getType() == "fieldsplit" and "pc_fieldsplit_type" not in self._chosen:
                solvers = dict(enumerate(self._pc.getFieldSplitSubKSP()))
                for i in reversed(splits):
                    part = system.splits[i].slice
                    self._storage[part] = add_storage(system, self._jacobian, i, solvers)
                    self._use_blocks(self._own(solvers[i]).getPC())
            self._pc.setUpOnBlocks()
        self.is_held = options.all_small(system) or not any(map(_moves_freely, own))
        self.is_due, self._first, self._waste = False, np.zeros(2), 0.0

    def _use_blocks(self, pc: PETSc.PC) -> None:
        """Give factors, or GAMG's finest level, a copy stored by node, which is twice as fast.

        Few smoothers take such a matrix, so one that the user chose keeps the plain one.
        """
        matrix = pc.getOperators()[1]
        if matrix.getType() == "nest" or matrix.getBlockSize() == 1:
            return
        is_tuned = any("mg_levels" in key or "mg_fine" in key for key in self._chosen)
        if is_plain_lu(pc):
            pc.setOperators(self._own(matrix.convert("baij", PETSc.Mat())))
        elif pc.getType() == "gamg" and not is_tuned:
            by_node = self._own(matrix.convert("baij", PETSc.Mat()))
            pc.setOperators(by_node, matrix)
            pc.setUp()
            if (finest := pc.getMGLevels() - 1) > 0:
                pc.getMGSmoother(finest).setOperators(by_node)

    def __call__(self, residual: np.ndarray) -> np.ndarray:
        self._in[:] = residual
        self._pc.apply(*self._vectors)
        return self._out

    def jacobian(self, vector: np.ndarray) -> np.ndarray:
        """The assembled Jacobian times a vector."""
        self._in[:] = vector
        self._nest.mult(*self._vectors)
        return self._out - self._storage * vector

    def record(self, iterations: int, digits: float) -> None:
        """It falls due once it has wasted what a new one costs, against its own first solves."""
        if self._first[1] < 6:
            self._first += iterations, digits
        else:
            fair = 1.15 * digits * self._first[0] / self._first[1]
            self._waste = max(self._waste + iterations - fair, 0)
        self.is_due = self._waste > _COST or iterations > 2 * _COST

    def loose_fields(self) -> list[str]:
        """Those whose own block was singular at the last linearisation, for a plain reason."""
        blocks = [self._jacobian.block(i, i) for i in range(len(self._system.splits))]
        return [
            split.name
            for split, block in zip(self._system.splits, blocks, strict=True)
            if block
            and (self._system.comm.allreduce(not block.diagonal().all()) or _moves_freely(block))
        ]

    def release(self) -> None:
        """Free the factors and the multigrid hierarchies."""
        self._objects.close()
        self.is_due = True

    def _own(self, item: Any) -> Any:
        self._objects.callback(item.destroy)
        return item

    @property
    def _chosen(self) -> Mapping[str, Any]:
        return self._system.problem.settings.petsc

    def _options(self, monolithic: bool) -> dict[str, Any]:
        blocks = {s.name: options.block_options(self._system, s) for s in self._system.splits}
        if monolithic:
            chosen = options.MUMPS
        elif len(blocks) == 1:
            chosen = blocks.popitem()[1]
        else:
            chosen = {"pc_type": "fieldsplit", "pc_fieldsplit_type": "multiplicative"}
            chosen |= {f"fieldsplit_{n}_{key}": b[key] for n, b in blocks.items() for key in b}
        return {**chosen, **self._chosen}


def add_storage(
    system: System, jacobian: Jacobian, i: int, solvers: Mapping[int, PETSc.KSP]
) -> np.ndarray:
    """Tell a scalar field's block how later displacements yield to it. Returns what is added.

    A sweep solves for a pressure as if the body were rigid, which fails if it is soft. So the
    diagonal gets the row sums of the Schur complement's other part, -A_pu inverse(A_uu) A_up 1.
    In poroelasticity this is the fixed-stress split, with no modulus to be given.
    """
    split = system.splits[i]
    added, own = np.zeros(split.owned), jacobian.block(i, i)
    for j in range(i + 1, len(system.splits)):
        if split.block_size > 1 or not system.splits[j].fields[0].is_displacement:
            continue
        if not ((push := jacobian.block(j, i)) and (swell := jacobian.block(i, j))):
            continue
        push.update()
        swell.update()
        (ones, force), (u, volume) = push.matrix.createVecs(), swell.matrix.createVecs()
        solver = PETSc.KSP().create(system.comm)
        solver.setPC(solvers[j].getPC())
        solver.setType("fgmres")
        solver.setTolerances(rtol=1e-2, max_it=20)
        ones.set(-1.0)
        push.matrix.mult(ones, force)
        solver.solve(force, u)
        swell.matrix.mult(u, volume)
        added += np.nan_to_num(volume.array_r, posinf=0.0).clip(min=0)
        for item in (solver, ones, force, u, volume):
            item.destroy()
    if own and system.comm.allreduce(int(added.any())):
        own.shift(added)
    return added


def is_plain_lu(pc: PETSc.PC) -> bool:
    """Whether it is PETSc's own LU, which does not pivot."""
    return pc.getType() == "lu" and pc.getFactorSolverType() == "petsc"


def is_singular(solver: PETSc.KSP, diagonal: float) -> bool:
    """Whether a solver's matrix, with about this diagonal, has a pivot that is only round-off.

    Such a matrix solves without complaint, and moves a body that nothing holds anywhere at all.
    """
    response, load = solver.getOperators()[0].createVecs()
    load.array[:] = diagonal * np.linspace(1, 2, load.getLocalSize())
    solver.solve(load, response)
    singular = solver.getConvergedReason() < 0 or not response.norm(PETSc.NormType.INFINITY) < 1e13
    load.destroy()
    response.destroy()
    return singular


def _moves_freely(block: Block) -> bool:
    """Whether some rigid motion, or else a constant, meets no resistance. Multigrid hides that."""
    constant, force = block.matrix.createVecs()
    constant.set(constant.getSize() ** -0.5)
    rigid = block.matrix.getNearNullSpace()
    modes, work = rigid.getVecs() if rigid else [constant], []
    for mode in modes:
        block.matrix.mult(mode, force)
        work.append([force.dot(other) for other in modes])
    constant.destroy()
    force.destroy()
    return not np.isfinite(work).all() or np.linalg.norm(work, -2) < 1e-14 * block.typical
