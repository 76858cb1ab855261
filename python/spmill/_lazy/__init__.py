"""Builds a plan from NumPy code. Each module imports only those that are listed before it.

nodes        The graph of inputs and steps.
inlining     Joins chains of expressions into one.
plan         Names the nodes, and writes them as a plan.
checking     Has the engine check and describe a node.
sizes        Finds the size of edges and tables that do not state one.
steps        Makes steps and views.
values       Gives a node NumPy's axes.
inputs       Turns whatever users pass into a value.
indexing, arithmetic, reductions, products, functions
             Say what NumPy's operations are in steps.
running      Computes values.
outline      Says what a value is.

Both `SparseMatrix` and `Lazy` are built on these modules. `Lazy` is in `_lazy_array.py`, since its results may be
`SparseMatrix`es.
"""
