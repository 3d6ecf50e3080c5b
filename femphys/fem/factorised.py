"""One operator for many loads."""

import dolfinx
import numpy as np
import ufl
from dolfinx.fem import petsc
from petsc4py import PETSc

from femphys.core.errors import InputError
from femphys.fem.fields import Field
from femphys.fem.problem import Problem


class Factorised:
    """The Jacobian of a field's residual, which is symmetric and positive definite, on one rank.

    Its pattern is analysed once, however often the coefficients change.
    """

    def __init__(self, problem: Problem, field: Field) -> None:
        if problem.comm.size > 1 or problem.fixed:
            raise InputError("This problem must be on one rank, and have no fixed values.")
        self._problem = problem
        self._form = problem.compile(ufl.derivative(sum(problem.terms[field.name]), field))
        self._matrix = petsc.create_matrix(self._form.form)
        self._factor = PETSc.PC().create(problem.comm)
        self._factor.setType("cholesky")
        if PETSc.Sys.hasExternalPackage("suitesparse"):
            self._factor.setFactorSolverType("cholmod")
        self._factor.setOperators(self._matrix)

    def load(self, form: ufl.Form) -> np.ndarray:
        """The vector of a form that is linear in the field's test function."""
        return dolfinx.fem.assemble_vector(self._problem.compile(form).form).array.copy()

    def solve(self, loads: np.ndarray) -> np.ndarray:
        """The solution for each column, from one factorisation at the present coefficients."""
        self._matrix.zeroEntries()
        self._form.add_to_matrix(self._matrix)
        self._matrix.assemble()
        self._factor.setUp()
        solutions = np.empty(loads.shape, order="F")
        given, found = (
            PETSc.Mat().createDense(loads.shape, array=array, comm=self._problem.comm)
            for array in (np.asfortranarray(loads), solutions)
        )
        self._factor.matApply(given, found)
        given.destroy()
        found.destroy()
        return solutions
