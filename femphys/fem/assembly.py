"""Assembling a compiled form, a few thousand cells at a time."""

import functools
from collections.abc import Iterator
from typing import Any

import dolfinx.fem.petsc
import numpy as np
from petsc4py import PETSc

# DOLFINx first copies out the coefficients of every cell. For this many, the copy stays in cache.
CHUNK = 3000


class Assembler:
    """Adds this rank's share of a form to a vector or matrix. Ghosts are left to the caller."""

    def __init__(self, form: dolfinx.fem.Form, entity_maps: list) -> None:
        self.form, self._entity_maps = form, [each._cpp_object for each in entity_maps]

    def scalar(self) -> float:
        return sum(dolfinx.fem.assemble_scalar(chunk) for chunk in self._chunks)

    def add_to_vector(self, array: np.ndarray) -> None:
        constants = dolfinx.fem.pack_constants(self.form)
        for chunk in self._chunks:
            dolfinx.fem.assemble_vector(array, chunk, constants)

    def add_to_matrix(self, matrix: PETSc.Mat) -> None:
        # DOLFINx's Python function is collective, and ranks have different numbers of chunks.
        constants = dolfinx.fem.pack_constants(self.form)
        for chunk in self._chunks:
            coefficients = dolfinx.fem.pack_coefficients(chunk)
            assemble = dolfinx.cpp.fem.petsc.assemble_matrix
            assemble(matrix, chunk._cpp_object, constants, coefficients, [])

    @functools.cached_property
    def _chunks(self) -> list[dolfinx.fem.Form]:
        whole: Any = self.form._cpp_object
        shared = whole.coefficients, whole.constants, whole.needs_facet_permutations
        return [
            dolfinx.fem.Form(
                type(whole)(whole.function_spaces, part, *shared, self._entity_maps, whole.mesh)
            )
            for part in self._parts()
        ]

    def _parts(self) -> Iterator[dict]:
        """Each kernel with some of its cells or facets, as DOLFINx takes custom kernels."""
        compiled, module = self.form.ufcx_form, self.form.module
        for kind in sorted(self.form.integral_types, key=lambda kind: kind.value):
            first = compiled.form_integral_offsets[kind.value]
            for i in range(self.form.num_integrals(kind, 0)):
                integral = compiled.form_integrals[first + i]
                kernel = int(module.ffi.cast("uintptr_t", integral.tabulate_tensor_float64))
                reads = list(integral.enabled_coefficients[0 : compiled.num_coefficients])
                entities = self.form._cpp_object.domains(kind, i)
                # Even an empty part is assembled, since a first assembly may be collective.
                for start in range(0, len(entities) or 1, CHUNK):
                    some = entities[start : start + CHUNK].ravel()
                    yield {kind: [(0, kernel, some, np.flatnonzero(reads).astype(np.int8))]}
